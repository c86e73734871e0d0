import json

from tests.compact.steps import offered, repair, step, suspects
from tests.support.agent import PYTHON
from tests.support.provider import say
from tests.support.repositories import fill

PRICES = '''RATE = 2


def total(price, count):
    """With tax.

    More words.
    """
    # Net first.
    net = price + count
    return taxed(net)


def taxed(net):
    return net * RATE
'''
MAKEFILE = f"test:\n\t{PYTHON} -B -m pytest -q -p no:cacheprovider\n"
TASK = "total(2, 3) in prices.py gives 10, and it should give 12."
NET, RETURN = "net = price + count", "return taxed(net)"
FINISH = step("finish", answer="Fixed.")


def edit(old, new):
    return step("Edit", file_path="prices.py", old_string=old, new_string=new)


GUESS = (edit(RETURN, f"{RETURN} + 1"), FINISH)


def test_later_tries_go_through_the_lines_that_do_something(llama, provider, project):
    fill(project, {"prices.py": PRICES})
    provider.script(*GUESS, repair(RETURN, "return net"), repair(NET, "  net = price * count}"))
    assert llama.run(TASK).status == "done"
    assert (project / "prices.py").read_text() == PRICES.replace("+", "*")
    assert suspects(provider.requests[2]) == [NET, RETURN]
    assert suspects(provider.requests[3]) == [NET]
    system, question = provider.requests[3].body["messages"]
    assert "Edit" not in system["content"] and TASK in question["content"]


def test_what_the_code_uses_is_shown_once_its_own_lines_have_been_tried(llama, provider, project):
    fill(project, {"prices.py": PRICES})
    provider.script(*GUESS, repair(RETURN, "return net"), repair(NET, "net = 1"))
    provider.script(edit(NET, "net = 2"), repair("return net * RATE", "return net + 7"))
    assert llama.run(TASK).status == "done"
    assert "net * RATE" not in provider.requests[2].last
    assert "Write" in offered(provider.requests[4])
    assert suspects(provider.requests[5]) == ["return net * RATE"]


def test_a_line_whose_change_met_the_example_is_offered_again_with_the_test_that_broke(
    llama, provider, project
):
    test = "from prices import total\ndef test_none():\n    assert total(0, 0) == 0\n"
    fill(project, {"prices.py": PRICES, "test_prices.py": test, "Makefile": MAKEFILE})
    provider.script(*GUESS, repair(NET, "net = 6"), repair(NET, "net = price * count"))
    assert llama.run(TASK).status == "done"
    assert NET in suspects(provider.requests[3])
    assert "must still hold: assert total(0, 0) == 0" in provider.requests[3].last
    assert not any("assert" in line for line in suspects(provider.requests[3]))


def test_a_second_edit_ends_the_first_try(llama, provider, project):
    fill(project, {"prices.py": PRICES})
    provider.script(GUESS[0], edit("no such line", ""), repair(NET, "net = price * count"))
    assert llama.run(TASK).status == "done"
    assert (project / "prices.py").read_text() == PRICES.replace("+", "*")


def test_a_line_that_comes_back_unchanged_counts_as_tried(llama, provider, project):
    fill(project, {"prices.py": PRICES})
    provider.script(*GUESS, repair(RETURN, RETURN), repair(NET, "net = price * count"))
    assert llama.run(TASK).status == "done"
    assert RETURN not in suspects(provider.requests[3])


def test_a_repair_that_is_cut_off_changes_nothing(llama, provider, project):
    fill(project, {"prices.py": PRICES})
    whole = json.dumps({"thought": "Hm.", "wrong_line": NET, "fixed_line": "net = price * count"})
    provider.script(*GUESS, say(whole.removesuffix(' * count"}')))
    llama.run(TASK, max_iterations=3)
    assert (project / "prices.py").read_text() == PRICES


def test_a_line_that_the_file_has_twice_is_changed_where_it_was_shown(llama, provider, project):
    other = f"def net_of(price, count):\n    {NET}\n    return net\n\n\n"
    fill(project, {"prices.py": other + PRICES})
    provider.script(*GUESS, repair(NET, "net = price * count"))
    assert llama.run(TASK).status == "done"
    assert (project / "prices.py").read_text() == other + PRICES.replace("+", "*")


def test_an_edit_of_text_that_does_not_exist_ends_the_first_try(llama, provider, project):
    fill(project, {"prices.py": PRICES})
    provider.script(edit("no such line", ""), repair(NET, "net = price * count"), FINISH)
    assert llama.run(TASK).status == "done"
    assert suspects(provider.requests[1]) == [NET, RETURN]
