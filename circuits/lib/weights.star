"""Finds a decoder's weights in either container. Circuits use the GGUF names."""

load("lib/quant.star", "recipe", "stored_format")

def common_tensors(cfg):
    """For each GGUF name, the name in safetensors and the shape."""
    queries, keys = cfg.heads * cfg.head_size, cfg.kv_heads * cfg.head_size
    return {
        "token_embd": ("model.embed_tokens", [cfg.vocabulary, cfg.hidden]),
        "output_norm": ("model.norm", [cfg.hidden]),
        "output": ("lm_head", [cfg.vocabulary, cfg.hidden]),
        "attn_norm": ("input_layernorm", [cfg.hidden]),
        "attn_q": ("self_attn.q_proj", [queries, cfg.hidden]),
        "attn_k": ("self_attn.k_proj", [keys, cfg.hidden]),
        "attn_v": ("self_attn.v_proj", [keys, cfg.hidden]),
        "attn_output": ("self_attn.o_proj", [cfg.hidden, queries]),
        "ffn_norm": ("post_attention_layernorm", [cfg.hidden]),
        "ffn_gate": ("mlp.gate_proj", [cfg.ffn, cfg.hidden]),
        "ffn_up": ("mlp.up_proj", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("mlp.down_proj", [cfg.hidden, cfg.ffn]),
    }

def _halves_interleaved(rows, head_size):
    return [row - row % head_size + row % head_size // 2 + row % 2 * (head_size // 2) for row in range(rows)]

def weight_finder(checkpoint, cfg, tensors, interleaved_in_gguf = []):
    """Gives w(name, layer = None). GGUF stores the two halves of each head of `interleaved_in_gguf` row by row."""

    def names(name, layer):
        if layer == None:
            return tensors[name][0] + ".weight", name + ".weight"
        return "model.layers.%d.%s.weight" % (layer, tensors[name][0]), "blk.%d.%s.weight" % (layer, name)

    has_head = names("output", None)[int(cfg.gguf)] in checkpoint.tensors
    tied = not has_head and (cfg.gguf or cfg.raw.get("tie_word_embeddings") == True)

    def w(name, layer = None):
        role = name
        if tied and name in ["token_embd", "output"]:
            name, role = "token_embd", "output"
        both, shape = names(name, layer), tensors[name][1]
        stored = both[int(cfg.gguf)]
        store = "f32" if len(shape) == 1 else None
        if checkpoint.quant != None and not store:
            store = stored_format(recipe(checkpoint.quant), role, shape[-1], layer, cfg.layers)
        reordered = name in interleaved_in_gguf and not cfg.gguf and checkpoint.tensors.get(stored, {}).get("shape") == shape
        rows = _halves_interleaved(shape[0], cfg.head_size) if reordered else None
        return weight(stored, shape, store = store, gguf_name = both[1], gguf_rows = rows)

    for name in checkpoint.tensors:
        if name.endswith(".rotary_emb.inv_freq"):  # older checkpoints saved what the settings already say
            ignore(name)
    return w
