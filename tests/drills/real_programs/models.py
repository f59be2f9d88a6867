"""Two small models in llama.cpp's format. Their publishers offer the weights as safetensors."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy the weights' bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from rig import ROOT
from safetensors.numpy import load_file

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDING_SIZE = 384

Describe = Callable[[gguf.GGUFWriter, Path, dict[str, Any]], None]


def chat_model() -> Path:
    return converted(CHAT_MODEL, "llama", describe_llama)


def embedding_model() -> Path:
    return converted(EMBEDDING_MODEL, "bert", describe_bert)


def downloaded(model: str) -> Path:
    """The model's directory. Files are asked for by name, since not every mirror can list them."""
    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    files = [hf_hub_download(model, name) for name in names]
    return Path(files[0]).parent


def converted(model: str, architecture: str, describe: Describe) -> Path:
    """Downloads and converts the model into .tools, unless it is there."""
    target = ROOT / ".tools" / f"{Path(model).name.lower()}.gguf"
    if target.exists():
        return target
    source = downloaded(model)
    config = json.loads((source / "config.json").read_text())
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    describe(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return unfinished.rename(target)


def describe_llama(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_llama_vocabulary(writer, source)
    add_llama_weights(writer, source, config)


def add_llama_vocabulary(writer: gguf.GGUFWriter, source: Path) -> None:
    tokens, special = vocabulary(source)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(token_types(tokens, special))
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def add_llama_weights(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in load_file(source / "model.safetensors").items():
        weights = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleaved(weights, head_size)
        # conda-forge's llama.cpp generates three times as fast from 8-bit weights as from 16-bit ones.
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        tensor = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor(tensor, gguf.quantize(weights, kind), raw_dtype=kind)


def interleaved(weights: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Hugging Face rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    order = np.arange(len(weights)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return weights[order.ravel()]


def describe_bert(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    add_bert_vocabulary(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in load_file(source / "model.safetensors").items():
        layer, kind = name.rsplit(".", 1)
        # The rest, such as the pooler, plays no part in an embedding.
        if layer in names:
            writer.add_tensor(f"{names[layer]}.{kind}", weights)


def add_bert_vocabulary(writer: gguf.GGUFWriter, source: Path) -> None:
    tokens, special = vocabulary(source)
    writer.add_tokenizer_model("bert")
    # Hugging Face marks the pieces that continue a word; llama.cpp marks those that begin one.
    writer.add_token_list(
        [t if t in special else t[2:] if t.startswith("##") else f"\u2581{t}" for t in tokens]
    )
    writer.add_token_types(token_types(tokens, special))
    writer.add_bos_token_id(tokens.index("[CLS]"))
    writer.add_sep_token_id(tokens.index("[SEP]"))
    writer.add_unk_token_id(tokens.index("[UNK]"))


def vocabulary(source: Path) -> tuple[list[str], set[str]]:
    """Every token in the order of its id, and the special ones."""
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    return sorted(ids, key=ids.__getitem__), {token["content"] for token in tokenizer["added_tokens"]}


def token_types(tokens: list[str], special: set[str]) -> list[gguf.TokenType]:
    return [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
