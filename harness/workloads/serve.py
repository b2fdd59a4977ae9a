"""A vLLM workload. It starts the engine, and prints as JSON one completion and the CPU seconds of all its processes."""

import json
import sys

import psutil
from vllm import LLM, SamplingParams

if __name__ == "__main__":  # vLLM's workers import this file again.
    engine = LLM(sys.argv[1], dtype=sys.argv[2], max_model_len=128)
    (answer,) = engine.generate("A warm cache is", SamplingParams(temperature=0, max_tokens=8))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    seconds = sum(sum(process.cpu_times()[:4]) for process in processes)
    print("\n" + json.dumps({"completion": answer.outputs[0].text, "cpu_seconds": seconds}), flush=True)
