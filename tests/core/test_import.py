import pytest

import ringloom as fh
from support.processes import run_code


def test_the_larger_subpackages_load_on_first_use_and_define_no_operation():
    run_code("""
        import sys
        import ringloom as fh
        from ringloom.ir.operation import _OPERATIONS

        assert not {"ringloom.compile", "ringloom.distributed", "ringloom.serialization"} & {
            *sys.modules
        }
        assert {*fh.__all__} <= {*dir(fh)}
        parsable = {*_OPERATIONS}
        assert fh.serialization is sys.modules["ringloom.serialization"]
        from ringloom import compile
        assert compile is fh.compile is sys.modules["ringloom.compile"]
        from ringloom import *
        assert {*_OPERATIONS} == parsable
    """)


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'ringloom' has no attribute 'compiler'"):
        _ = fh.compiler


@pytest.mark.parametrize(("switch", "state"), [("enable", "True"), ("disable", "False")])
def test_importing_leaves_the_garbage_collector_as_it_was(switch, state):
    code = f"import gc; gc.{switch}(); import ringloom; print(gc.isenabled())"
    assert run_code(code).strip() == state


def test_everything_imports_where_the_platform_cannot_fork():
    run_code("""
        import concurrent.futures.thread, os, torch, tqdm
        del os.register_at_fork
        import ringloom.plugin, ringloom.cli, ringloom.distributed, ringloom.execution
    """)
