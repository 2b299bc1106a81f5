"""Usage: to_gguf.py MODEL OUTPUT. Downloads a small Llama-architecture model and converts it to GGUF for llama.cpp."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - registers the bfloat16 type with numpy
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def convert_model(model_name: str, output_path: Path) -> None:
    file_patterns = ["config.json", "tokenizer*.json", "model.safetensors"]
    model_directory = Path(snapshot_download(model_name, allow_patterns=file_patterns))
    config = json.loads((model_directory / "config.json").read_text())
    head_count = config["num_attention_heads"]
    kv_head_count = config["num_key_value_heads"]

    writer = gguf.GGUFWriter(output_path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_count)
    writer.add_head_count_kv(kv_head_count)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((model_directory / "tokenizer.json").read_text())
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(model_directory / "model.safetensors").items():
        weights = tensor.astype(np.float32)
        # llama.cpp applies rotary embeddings to adjacent pairs, and transformers to the two halves of each head.
        if rotary_heads := {"q_proj": head_count, "k_proj": kv_head_count}.get(name.split(".")[-2]):
            weights = weights.reshape(rotary_heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            str(names.get_name(name, try_suffixes=(".weight",))), gguf.quantize(weights, kind), raw_dtype=kind
        )

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert_model(sys.argv[1], Path(sys.argv[2]))
