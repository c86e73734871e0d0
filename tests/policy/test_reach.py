"""Commands that come upon files without naming them. What they show is tested with the door."""

import pytest

from tests.support.repositories import commit, fill


@pytest.fixture(autouse=True)
def files(project):
    commit(project, {"src/a.py": "a\n", "package.json": "{}", ".gitignore": ".env\n.venv\n"})


def test_a_search_or_a_diff_runs_whatever_it_comes_upon(gate, project):
    commit(project, {".env.test": "s", "config/secrets.yml": "s"})
    gate.set(deny=["Read(config/)"])
    unasked = """
        grep -rn foo .
        rg --hidden --no-ignore foo
        diff -r . src
        git log -p
        git grep s
        git log --grep .env
        jq --arg a b .env package.json
    """
    gate.expect("allow", unasked)
    approved = """
        git ls-files | xargs grep s
        tar czf a.tgz --exclude=.env .
        rsync -a --exclude .env . ../copy
        zip -r a.zip . -x .env
    """
    gate.expect("ask", approved)
    gate.expect("allow", approved, yes=True)
    gate.expect("deny", "grep -r s config \n git log -p -- config \n rg s .env.test", yes=True)


def test_a_search_that_drops_the_names_asks_where_the_user_denies_files(gate):
    table = "grep -rh a . \n rg -I a \n rg --json a \n git grep -h a \n git show --word-diff"
    gate.expect("allow", table)
    gate.set(deny=["Read(config/)"])
    gate.expect("ask", table)


def test_a_search_heeds_ask_rules_and_the_links_that_it_follows(gate, project):
    gate.set(ask=["Read(src/*.py)"])
    gate.expect("ask", "grep -r a . \n rg a src")
    fill(project, {".env": "s", "docs/a": ""})
    (project / "docs/link").symlink_to("../.env")
    assert [gate("Bash", f"grep {option} a docs") for option in ("-r", "-R")] == ["allow", "deny"]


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
