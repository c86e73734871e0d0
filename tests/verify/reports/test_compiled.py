import re

import pytest

from tests.support.programs import needs

GO = {
    "go.mod": "module shop\n\ngo 1.19\n",
    "cart/cart_test.go": """
        package cart
        import "testing"
        func TestGood(t *testing.T) {}
        func TestLater(t *testing.T) { t.Skip() }
        func TestSum(t *testing.T) {
            t.Run("small", func(t *testing.T) { t.Parallel() })
            t.Run("big one", func(t *testing.T) { t.Parallel(); t.Errorf("got 1, want 2") })
        }
    """,
    "tax/tax_test.go": """
        package tax
        import "testing"
        func TestRate(t *testing.T) { rate() }
    """,
}
CRATE = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": """
        /// ```ignore
        /// add();
        /// ```
        pub fn add() {}
        #[cfg(test)]
        mod tests {
            #[test] fn adds() { assert_eq!(1, 2); }
            #[test] #[should_panic] fn refuses() { panic!(); }
        }
    """,
    "tests/outer.rs": "#[test] fn adds() {}",
}


@needs("go")
@pytest.mark.parametrize("command", ["go test -vet=off ./...", "go test -vet=off -json ./..."])
def test_go_reports_subtests_and_packages_that_do_not_build(project, command):
    project.write(GO)
    run = project.run(command)
    assert run.outcomes == {
        "shop/cart::TestGood": "passed",
        "shop/cart::TestLater": "skipped",
        "shop/cart::TestSum": "failed",
        "shop/cart::TestSum/small": "passed",
        "shop/cart::TestSum/big_one": "failed",
        "shop/tax": "unloaded",
    }
    failed = run["shop/cart::TestSum/big_one"]
    assert (failed.name, failed.message) == ("TestSum", "cart_test.go: got 1, want 2")
    assert run["shop/tax"].message == "tax/tax_test.go: undefined: rate"


@needs("go")
def test_go_keeps_to_the_names_in_focus(project):
    project.write(GO)
    run = project.run("go test -vet=off ./cart", names=("TestGood", "a title ("))
    assert (run.code, run.outcomes) == (0, {"shop/cart::TestGood": "passed"})


@needs("cargo")
def test_cargo_goes_on_after_a_target_fails(project):
    project.write(CRATE)
    run = project.run("RUST_BACKTRACE=1 cargo test -q --offline")
    assert run.outcomes == {
        "tests::adds": "failed",
        "tests::refuses": "passed",
        "tests/outer.rs::adds": "passed",
        "src/lib.rs - add": "skipped",
    }
    message = run["tests::adds"].message
    assert re.search(r"left: `?1.*\n right: `?2", message)
    assert not re.search(r"\.rs:\d|backtrace", message)


@needs("cargo")
def test_a_crate_that_does_not_compile_is_unloaded(project):
    project.write(CRATE | {"src/lib.rs": "pub fn add() { absent() }"})
    run = project.run("cargo test --offline --no-fail-fast")
    assert run.outcomes == {"shop": "unloaded"}
    assert "cannot find function `absent`" in run["shop"].message
