"""Commands that come upon files without naming them."""

import pytest

from tests.support.repositories import commit, fill, fingerprint, git


@pytest.fixture(autouse=True)
def files(project):
    commit(project, {"src/a.py": "a\n", "package.json": "{}", ".gitignore": ".env\n.venv\n"})


def test_a_listing_that_feeds_a_reader_is_followed(gate, project):
    commit(project, {"config/secrets.yml": "s"})
    fill(project, {".env": "s"})
    gate.set(deny=["Read(config/secrets.yml)"])
    refused = r"""
        git ls-files | xargs grep s
        git ls-files | grep yml | xargs cat
        grep s $(git ls-files)
        cd config; ls | xargs cat
        for f in $(ls config); do cat config/$f; done
        ls -A | xargs cat
        ls -A | while read f; do cat "$f"; done
        cat $(ls -A)
        ls | xargs -I{} grep -r s {} src
        git ls-files -o | xargs cat
        git ls-tree -r --name-only HEAD | xargs cat
        git diff --name-only HEAD~1 | xargs cat
        rg --files | xargs cat
        git grep --no-index s -- . ':!config'
        git grep --untracked --no-exclude-standard s -- . ':!config'
        find . -name '*.py' -o -type f | xargs cat
        find . -not -name '*.py' -exec cat {} +
        find . -size +0 -name config -prune -o -name '*.yml' -print | xargs cat
    """
    gate.expect("deny", refused, yes=True)
    harmless = r"""
        git ls-files '*.py' | xargs grep s
        git ls-files | grep '\.py$' | xargs cat
        git ls-files | xargs wc -l
        git ls-files -o --exclude-standard | xargs cat
        git grep --untracked s -- . ':!config'
        ls -A; ls src | xargs cat
        ls | xargs cat
    """
    gate.expect("allow", harmless, yes=True)


def test_searches_that_leave_a_denied_file_out_run(gate, project):
    fill(project, {".env": "", ".venv/lib/x/bundle.pem": ""})
    unasked = r"""
        rg foo -g '*.{py,md}'
        rg foo -g 'src/**'
        rg --hidden --no-ignore foo -g '!.venv/' -g '!.env'
        grep -rn foo --include="*.py" --exclude="*.pyc" .
        grep -rn foo --exclude=.env .
        diff -r -x .env . src
        git log --grep .env
        jq --arg a b .env package.json
    """
    gate.expect("allow", unasked)
    approved = r"""
        find . -name '*.py' -not -path './.venv/*' | xargs grep foo
        find . -path ./.venv -prune -o \( -name '*.py' -o -iname '*.MD' \) -exec cat {} +
        find . -type f ! -name .env | xargs cat
        tar czf a.tgz --exclude=.env .
        rsync -a --exclude .env . ../copy
        zip -r a.zip . -x .env
    """
    gate.expect("allow", approved, yes=True)
    refused = """
        rg foo -g '*.{py,env}'
        rg foo -g '**/.e*' -g 'src/**'
        grep -r foo --exclude='*.pyc' --include='*.py' .
        grep -r foo --exclude=.env --include='.e*' .
        cat .venv/lib/x/bundle.pem
    """
    gate.expect("deny", refused, yes=True)
    gate.set(deny=["Read(*.pem)"])
    gate.expect("deny", "grep -r foo .venv")


def test_a_refusal_offers_another_way_or_forbids_one_but_not_both(gate, project):
    fill(project, {".env": ""})
    assert gate.decide("Bash", "grep -r a .").reason.endswith("name narrower paths.")
    assert gate.decide("Bash", "cat .env").reason.endswith("another way to do it.")


def test_a_search_may_pass_a_file_that_the_sandbox_hides(gate, project):
    fill(project, {".env": ""})
    assert gate("Bash", "grep -r a .", sandbox=True) == "allow"
    assert gate("Bash", "grep -r a .", sandbox=True, leaves=True) == "deny"
    fill(project, {"node_modules/a/.env": ""})
    assert gate("Bash", "grep -r a .", sandbox=True) == "deny"


def test_git_is_judged_by_the_revisions_that_it_would_print(gate, project):
    commit(project, {".env.test": "s"})
    git(project, "branch", "base")
    commit(project, {"src/a.py": "b\n"})
    (project / "package.json").touch()
    untouched = fingerprint(project / ".git")
    harmless = "git show HEAD \n git diff base \n git diff HEAD~1 \n git log -p -1"
    gate.expect("allow", f"{harmless} \n git diff base...HEAD")
    gate.expect("deny", "git show base \n git diff HEAD~2 \n git log -p -2", yes=True)
    assert fingerprint(project / ".git") == untouched
    fill(project, {".env.test": "newer"})
    gate.expect("deny", "git commit -am a && git show", yes=True)
    git(project, "rm", "-qf", ".env.test")
    commit(project, {"src/a.py": "c\n"})
    gate.expect("deny", "git show \n git log -p \n git grep s base", yes=True)


def test_git_commands_that_would_fail_in_the_sandbox_get_a_remedy(gate, project):
    commit(project, {".env.development": "s"})
    for command in ("git commit -am a", "git add -A", "git add .", "git diff", "git stash"):
        reason = gate.decide("Bash", command, sandbox=True).reason
        assert 'unreadable = ["!.env.development"]' in reason
    working = "git add -A -- . ':!.env.development'; git commit -ma; git diff src; git stash pop"
    assert gate("Bash", working, sandbox=True) == "allow"
    gate.set(unreadable=["!.env.development"])
    assert gate("Bash", "git commit -am a", sandbox=True) == "allow"


def test_an_edit_rule_covers_a_command_on_the_folder_around_it(gate, project):
    fill(project, {"migrations/1.sql": "", "new/migrations/2.sql": ""})
    gate.set(deny=[f"Edit(/{project}/migrations/**)"], ask=["Edit(src/*.py)"], allow=["Bash"])
    refused = """
        rm -r migrations
        rm -rf .
        mv migrations x
        git rm -r migrations
        git mv migrations x
        chmod -R a+x migrations
        cp -r new/migrations .
        rsync -a new/ .
    """
    gate.expect("deny", refused, yes=True)
    gate.expect("allow", "rm -r new \n cp -r migrations x \n cp -r new . \n mv package.json new")
    gate.expect("ask", "rm -r src")


def test_more_commands_that_only_read_and_their_lookalikes(gate, project):
    gate.set(allow=["Bash(pytest *)"])
    reading = """
        git stash list
        git remote get-url origin
        git config user.name
        git reflog -5
        git shortlog -sn
        git check-ignore .env
        git branch --contains HEAD
        jq -r .name package.json
        find . -name '*.py' | xargs wc -l
        find src -type f -print0 | xargs -0 wc -l
        sleep 1
        echo $PWD
        pytest -q; echo "exit $?"
    """
    gate.expect("allow", reading)
    fill(project, {"odd/a --files0-from=b": ""})
    others = """
        git stash
        git stash -m list
        git stash list -p
        git remote remove origin
        git config user.name me
        git config --unset user.name
        git config http.extraHeader
        git reflog expire --all
        git branch --merged main -d old
        jq -n env
        jq -n '$ENV.HOME'
        jq -f a.jq package.json
        find .. | xargs wc -l
        find odd -type f | xargs wc -l
        cat package.json | xargs wc -l
        echo $PWD$SECRET
        echo $PWD/../*
    """
    gate.expect("ask", others)
