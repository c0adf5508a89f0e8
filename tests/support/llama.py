"""llama.cpp, as an oracle."""

import ctypes

import gguf
import llama_cpp
import numpy as np


def load(path, context, cache=llama_cpp.GGML_TYPE_F16):
    return llama_cpp.Llama(
        str(path),
        n_ctx=context,
        n_threads=2,
        n_threads_batch=2,
        type_k=cache,
        type_v=cache,
        logits_all=True,
        verbose=False,
    )


def logits(model, tokens):
    """A row for each token."""
    model.reset()
    model.eval(tokens)
    return np.array(model.scores[: len(tokens)])


def perplexity(path, text, windows, window=512):
    """By the method of llama.cpp's own perplexity program, for models without a start token."""
    model = load(path, window)
    tokens = np.array(model.tokenize(text.encode())[: windows * window]).reshape(windows, window)
    losses = []
    for ids in tokens:
        rows = logits(model, ids.tolist())[window // 2 : -1].astype(np.float64)
        targets = rows[np.arange(len(rows)), ids[window // 2 + 1 :]]
        losses += list(np.log(np.exp(rows).sum(axis=1)) - targets)
    return float(np.exp(np.mean(losses)))


def quantize(source, output, mix):
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.nthread = gguf.LlamaFileType[f"MOSTLY_{mix}"], 1
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(options)) == 0
    return output
