"""A local embedder: all-MiniLM-L6-v2 from Hugging Face, a download of 23 MB.

It needs `pip install huggingface-hub onnxruntime "tokenizers>=1"`.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"

onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()


def embed(texts: list[str]) -> list[list[float]]:
    """One at a time, since a quantized model's output depends on what else is in a batch."""
    vectors = []
    for text in texts:
        ids = np.array(
            [tokenizer.encode(text, padding=None, truncation=Truncation(max_length=256)).ids]
        )
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vectors.append(session.run(None, inputs)[0][0].mean(axis=0).tolist())
    return vectors
