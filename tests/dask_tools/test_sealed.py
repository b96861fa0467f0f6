import pickle

from mammoth_dask.dask_tools.sealed import Sealed


def test_a_function_passes_the_scheduler_unopened_and_is_opened_once():
    on_scheduler = pickle.loads(pickle.dumps(Sealed(lambda value: value + 1)))
    message = pickle.dumps(on_scheduler)
    assert "contents" not in vars(on_scheduler)
    first, second = pickle.loads(message), pickle.loads(message)
    assert first.contents is second.contents
    assert first.contents(1) == 2
