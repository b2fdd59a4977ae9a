"""Runs one compiler that needs no GPU, and prints as JSON its result and the hits that the compiler itself counted.

The arguments are `jax`, or `numba` and the types to compile for, such as int32.
"""

import json
import sys


def with_jax():
    import jax

    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
    result = jax.jit(lambda values: jax.numpy.sum(values**2))(jax.numpy.arange(8.0))
    return [float(result)], events.count("cache_hits"), events.count("compile_requests_use_cache")


def halve(value):
    return value / 2


def with_numba(*types):
    import numba
    import numpy

    compiled = numba.njit(cache=True)(halve)
    results = [float(compiled(numpy.dtype(each).type(5))) for each in types]
    return results, sum(compiled.stats.cache_hits.values()), len(types)


if __name__ == "__main__":
    results, hits, kernels = {"jax": with_jax, "numba": with_numba}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"results": results, "hits": hits, "kernels": kernels}))
