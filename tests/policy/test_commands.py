import tracemalloc

import pytest

from graphcoder.policy import commands
from graphcoder.policy.shell.words import without_braces
from tests.support.repositories import commit, fill, git


@pytest.fixture(autouse=True)
def files(project):
    fill(project, {"a.txt": "a\n", "src/b.py": "b\n", "src/deep/c.py": "c\n"})
    fill(project.parent, {"outside/o.txt": "o\n"})


def test_plainly_read_only_commands_do_not_ask(gate, project):
    commit(project, {"a.txt": "a\n"})
    table = r"""
        ls
        ls -la src && pwd; echo "done: it's \"ok\""
        cat a.txt | head -n 5 | wc -l
        tail -20 a.txt 2>/dev/null || true
        cat src/*.py src/{b.py,deep/c.py} 2>&1
        cat < a.txt >&2
        cd src && cat ../a.txt deep/c.py
        (cd src; ls); cat a.txt
        grep -rn "foo$" . --include='*.py'
        grep foo$ a.txt
        grep -e /etc/passwd a.txt
        rg -n 'def \w+\(' src
        find . -name '*.py' -not -path './.git/*' -type f | sort | uniq -c
        sed -n '1,20p;/[a-z]x/p' a.txt
        sed 's/a/b/g' a.txt
        LC_ALL=C timeout 5 sort -k2 a.txt
        [ -f a.txt ] && echo yes # a comment
        if test -d src; then ls src; else echo no; fi
        ls \⏎  src
        cat <<'EOF'⏎$(touch m) `touch m`⏎EOF
        command -v python
        git status --short
        git --no-pager log --oneline -5
        git diff HEAD -- src
        git show HEAD:a.txt
        git -C src branch -a
    """
    gate.expect("allow", table)


def test_a_reader_that_writes_or_runs_something_asks(gate, project):
    commit(project, {"a.txt": "a\n"})
    fill(project, {"odd/-om": ""})
    table = r"""
        find . -delete
        find . -name x -exec touch m \;
        find . -fprint m
        sed -i s/a/b/ a.txt
        sed -n 'w m' a.txt
        sed 's/a/touch m/e' a.txt
        sed 's/[/]/g;s/w m/y/' a.txt
        sort -o m a.txt
        sort -uom a.txt
        sort --out=m a.txt
        sort --compress-program=sh a.txt
        cd odd && sort *
        uniq a.txt m
        tree -o m
        rg --pre sh a
        rg -z a
        awk '{print > "m"}' a.txt
        date -s now
        printf -v PATH .
        test -v 'a[$(touch m)]'
        [ a > m ]
        time -o m ls
        ./ls
        PATH=. ls
        PATH=.; ls
        for PATH in .; do ls; done
        export PATH=.; ls
        ls() { touch m; }; ls
        git -c core.pager=sh log
        git diff --output=m
        git diff --ext-diff
        git grep -O a
        git branch new
        git tag v1
        git remote add a b
        git commit -m x
    """
    gate.expect("ask", table)


def test_a_reader_whose_paths_are_outside_or_unknown_asks(gate, project):
    (project / "link").symlink_to(project.parent / "outside")
    table = r"""
        cat ../outside/o.txt
        cat link/o.txt
        cat l*/*
        cat {a.txt,../outside/o.txt}
        cat < ../outside/o.txt
        grep -R o .
        grep -f../outside/o.txt a.txt
        ls ~
        echo ../*
        cd && ls
        cd .. && cat outside/o.txt
        cd link && cat o.txt
        cd missing; cat ../outside/o.txt
        true || cd src; cat ../outside/o.txt
        (cd src); cat ../outside/o.txt
        cd src & cat ../outside/o.txt
        cd src | cat ../outside/o.txt
        cd src < missing; cat ../outside/o.txt
        cd - && ls
        cat $FILE
        cat "$(echo x)"
        echo $SECRET
        echo ${x@P}
        echo $((x))
        ls | xargs cat
    """
    gate.expect("ask", table)


def test_git_asks_where_the_repository_names_a_program(gate, project):
    commit(project, {"a.txt": "a\n"})
    git(project, "config", "core.fsmonitor", "touch m")
    assert gate("Bash", "git status") == "ask"
    assert not (project / "m").exists()


def test_every_part_of_a_compound_command_must_be_allowed(gate):
    gate.set(allow=["Bash(cd:*)", "Bash(echo:*)", "Bash(make *)"])
    gate.expect("allow", "cd . && echo a \n make a | make b \n echo $(make) `make` $HOME")
    table = r"""
        cd . && touch m
        echo a; touch m
        echo a || touch m
        echo a | touch m
        echo a |& touch m
        echo a & touch m
        echo a⏎touch m
        echo $(touch m)
        echo "a $(touch m)"
        echo `touch m`
        echo <(touch m)
        x=$(touch m) echo
        echo a > m
        echo a >> m
        echo a &> m
        echo a >& m
        > m echo a
        { echo a; } > m
        echo a > $OUT
        echo <<EOF > m⏎a⏎EOF
        echo <<EOF && touch m⏎a⏎EOF
        echo <<EOF | touch m⏎a⏎EOF
        echo <<EOF⏎$(touch m)⏎EOF
        echo <<< $(touch m)
        if echo; then touch m; fi
        while echo; do touch m; done
        case a in a) touch m;; esac
        $MAKE a
    """
    gate.expect("ask", table)


def test_the_idioms_that_models_use_are_understood(gate):
    gate.set(allow=["Bash(python - *)", "Bash(git commit *)", "Bash(make *)"])
    table = r"""
        python - <<'END'⏎print("$x")⏎END⏎
        git commit -m "$(cat <<'END'⏎Fix `x`; it's broken⏎END⏎)"
        make -j$(nproc) \⏎  all 2>&1 |⏎  tail -5
    """
    gate.expect("allow", table)


def test_what_the_grammar_cannot_parse_or_misreads_asks(gate):
    gate.set(allow=["Bash"])
    table = r"""
        echo "open
        echo a )
        echo a⏎\⏎ touch m
        echo a⏎\touch m
        echo \ #; touch m
        echo a\⏎#; touch m
        echo `echo a` `touch m`
        echo ${x:-`touch m`}
        echo <<EOF⏎`touch m`⏎EOF
        cat <<EOF⏎ EOF⏎echo '⏎EOF⏎touch m⏎'
    """
    gate.expect("ask", table)
    gate.expect("allow", table, yes=True)
    for command in ("echo a\rb", "echo \0", "echo " + "$(" * 2000 + ")" * 2000, "x" * 300_000):
        assert gate("Bash", command) == "ask"


@pytest.mark.parametrize(
    ("rule", "matching", "other"),
    [
        ("make", "make", "make all"),
        ("make *", "make \n make  -j2 'a b'", "makes"),
        ("make:*", "make \n make all", "makes"),
        ("make*", "make \n makes \n make all", "cmake"),
        ("npm * --dry-run", "npm publish a --dry-run", "npm publish"),
        ('make "a b"', 'make "a b"', "make a"),
        ("make a && make b", "make a && make b", "make a"),
        (
            "make *",
            "timeout -k 1 5 make \n time nice -n 5 nohup make \n CI=1 make \n ls | xargs make",
            "sudo make \n env make \n LD_PRELOAD=x make \n xargs -n1 make \n ./timeout 5 make",
        ),
    ],
)
def test_what_an_allow_rule_matches(gate, rule, matching, other):
    gate.set(allow=[f"Bash({rule})"])
    gate.expect("allow", matching)
    gate.expect("ask", other)


def test_a_deny_rule_looks_past_spelling_and_wrappers(gate):
    gate.set(deny=["Bash(rm *)", "Bash(git push *)"], allow=["Bash"])
    table = r"""
        rm a
        ls && rm a
        X=1 sudo -u me env Y=2 /bin/rm a
        \rm a
        'r'"m" a
        r\⏎m a
        {rm,a}
        c=rm; $c a
        echo $(rm a)
        echo `ls` `rm a`
        bash -lc 'ls; rm a'
        eval "rm a"
        sh <<EOF⏎rm a⏎EOF
        ls | xargs -n 1 rm
        find . -exec rm {} +
        f() { rm a; }
        rm a; echo "open
        git -C . push
        git > /dev/null push
    """
    gate.expect("deny", table, yes=True)
    gate.expect("allow", "echo rm a \n git commit -m 'git push' \n rmdir a")


def test_readers_of_denied_files_are_refused_even_with_yes(gate, project):
    fill(project, {".env": "", "src/deep/private.txt": ""})
    (project / "alias").symlink_to(".env")
    gate.set(deny=["Read(/src/none)", "Read(src/deep/private.txt)"])
    table = r"""
        cat .env
        /bin/cat ./src/../.env
        cat alias
        cat .e'n'v
        cat $'\x2eenv'
        cat .e*
        cat {a.txt,.env}
        cat < .env
        echo $(<.env)
        echo "$(head -n 1 .env)"
        cat > /dev/null .env
        cat "$PWD/.env"
        cat ~/.ssh/config
        cat $GRAPHCODER_HOME/threads/any
        f=.env; cat $f
        for f in src/deep/*; do cat "$f"; done
        cd src && cd deep && tail private.txt
        cd src/deep && ls 2>&1 | cat private.txt
        timeout 5 sudo cat .env
        bash -c "sh -c 'cat .env'"
        uv run cat .env
        source .env
        cp .env copy
        dd if=.env
        base64 .env
        awk 1 .env
        sed -n p .env
        grep -e a .env
        grep --file=.env a.txt
        git show HEAD:.env
    """
    gate.expect("deny", table, yes=True)


def test_commands_that_only_come_near_a_denied_file_run(gate, project):
    fill(project, {".env": "", ".env.example": "", ".gitignore": ""})
    table = r"""
        cat .env.example
        cat *.txt
        grep .env .gitignore
        echo .env
        grep -r a src
        cd src && grep -r a .
        grep -r a . --include=*.py
        grep -r a . --exclude=.env
        rg a
    """
    gate.expect("allow", table)
    gate.expect("allow", "cp .env.example .env \n find . -name '*.py' | xargs cat", yes=True)


def test_git_is_refused_a_denied_file_that_it_names(gate, project):
    commit(project, {".env": "old", "a.txt": "a\n"})
    gate.set(deny=["Read(src/b.py)"])
    gate.expect("deny", "git blame .env \n cd src && git show HEAD:src/b.py", yes=True)
    gate.expect("allow", "git diff a.txt \n git diff --stat \n git diff -- . ':!.env'")


def test_a_folder_too_large_to_look_through_asks(gate, monkeypatch):
    monkeypatch.setattr(commands, "LOOK_SECONDS", 0)
    gate.expect("ask", "grep -R a . \n cat src/*")


def test_redirects_are_writes_but_programs_may_change_their_own_folders(gate):
    table = "echo a > .env \n cd src && echo a >> ../.git/config \n ls 2> node_modules/log"
    gate.expect("deny", table, yes=True)
    gate.expect("allow", "git commit -m a \n npm install \n rm -rf node_modules .venv", yes=True)
    gate.set(allow=["Edit(*.log)"], deny=["Edit(a.txt)"])
    gate.expect("allow", "ls > out.log")
    gate.expect("deny", "ls > a.txt \n sed -i s/a/b/ a.txt \n rm a.txt", yes=True)


def test_a_command_that_would_grant_power_asks_even_with_yes(gate):
    table = """
        echo a > .graphcoder/config.toml
        echo a | tee .mcp.json
        cp a.txt .claude/settings.json
        cp ../outside/.mcp.json .
        sed -i s/a/b/ .graphcoder/config.toml
        graphcoder trust --yes
        python -m graphcoder trust --yes
    """
    gate.expect("ask", table, yes=True)
    gate.expect("allow", "cat .mcp.json \n ls .claude")


def test_a_word_of_many_braces_takes_little_memory():
    tracemalloc.start()
    try:
        choices = without_braces(["{a,b}" * 1000])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert choices[:2] == ["a" * 1000, "a" * 999 + "b"]
    assert peak < 1_000_000


@pytest.mark.parametrize(
    "member", ["[:print:]", "[:graph:]", "[:word:]", "[:ascii:]", "[=v=]", "[.v.]"]
)
def test_no_bracket_of_bash_hides_a_denied_file(gate, project, member):
    fill(project, {".env": "s"})
    assert gate("Bash", f"cat .en[{member}]", yes=True) == "deny"
