"""Qwen3-VL: Qwen3 with positions on three axes, and an encoder whose middle layers add to the first of the decoder."""

load("lib/decoder.star", "entries", "layers", "logits")
load("lib/ops.star", "add", "rms_norm")
load("lib/qwen_images.star", "interleaved_axes", "on_a_grid")
load("lib/rope.star", "rope_angles", "rope_parameters")
load("lib/settings.star", "decoder_settings", "extended", "given", "write")
load("lib/vision.star", "sees")
load("lib/weights.star", "common_tensors", "weight_finder")
load("qwen3.star", text_layer="layer")
load("qwen3_vision.star", "encoder", vision_settings="settings")

ARCHITECTURES = ["qwen3_vl", "qwen3vl", "qwen3vl+qwen3vl_merger"]


def build(checkpoint):
    defaults = {"context": 128000, "epsilon": 1e-6, "head_size": 128, "kv_heads": 32}
    cfg = decoder_settings(checkpoint, "qwen3vl", defaults, gguf_qk="unchanged")
    cfg = extended(cfg, windows=[None] * cfg.layers)
    parameters = {} if cfg.gguf else rope_parameters(cfg, rope_theta=500000)
    axes = interleaved_axes(cfg, parameters, [24, 20, 20])
    images = vision_settings(checkpoint, cfg, has_deepstack=True) if sees(checkpoint) else None
    listed = (checkpoint.settings.get("vision_config") or {}).get("deepstack_visual_indexes", [8, 16, 24])
    taps = write(cfg, "n_deepstack_layers", given(cfg, "n_deepstack_layers", 0) if cfg.gguf else len(listed))
    if images and len(images.taps) != taps:
        fail("the model takes %d DeepStack inputs, and its encoder gives %d" % (taps, len(images.taps)))
    w = weight_finder(checkpoint, cfg, common_tensors(cfg), sees=images != None)
    angles = rope_angles(checkpoint, cfg, parameters, axes=images and axes)

    inputs = entries(cfg, w)
    turns = named("rotations", (on_a_grid(angles, cfg) if images else angles)(inputs.positions))
    added = [input("deepstack_%d" % at, "f32", ["rows", cfg.hidden]) for at in range(taps if images else 0)]

    def layer(x, w, step, cfg):
        x = text_layer(x, w, step, cfg)
        return add(x, step.keep(added[step.index])) if step.index < len(added) else x

    x = layers(inputs.x, w, cfg, layer, inputs.wanted, rotations=turns)
    logits(rms_norm(x, w("output_norm"), cfg.epsilon), w, cfg)
    if images:
        encoder(checkpoint, images, cfg)
