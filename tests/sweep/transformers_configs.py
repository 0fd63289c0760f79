"""The model types of the sweep, and the settings that make their configs tiny."""

from __future__ import annotations

from typing import Any

VOCABULARY = 96
IMAGE_TOKEN = VOCABULARY - 1

KINDS = {
    "encoder": """albert bert big_bird convbert deberta deberta-v2 distilbert electra esm eurobert
        fnet funnel ibert layoutlm longformer luke megatron-bert mobilebert modernbert mpnet
        nomic_bert nystromformer rembert roberta roformer squeezebert xlm""",
    "classifier": "canine ernie flaubert xlm-roberta xlnet",
    "decoder": """apertus biogpt bitnet bloom codegen cohere cohere2 ctrl diffllama doge falcon
        gemma gemma2 gemma3_text gemma3n_text gemma4_text glm4 gpt2 gpt_bigcode gpt_neo gpt_neox
        gptj granite helium llama mpt nanochat nemotron olmo olmo2 openai-gpt opt persimmon phi phi3
        qwen3 smollm3 stablelm starcoder2 xglm""",
    "decoder with loss": "mistral qwen2",
    "experts": """dbrx deepseek_v2 deepseek_v3 ernie4_5_moe glm4_moe gpt_oss granitemoe jetmoe
        llama4_text minimax mixtral olmoe phimoe qwen2_moe qwen3_moe""",
    "state space": """bamba falcon_h1 falcon_mamba jamba lfm2 mamba mamba2 qwen3_next
        recurrent_gemma rwkv xlstm zamba2""",
    "encoder-decoder": """bart blenderbot fsmt led longt5 m2m_100 marian mbart mt5 pegasus pegasus_x
        plbart prophetnet switch_transformers t5 t5gemma umt5""",
    "image": """beit bit convnext convnextv2 cvt deit dinov2 efficientnet focalnet hgnet_v2 hiera
        ijepa levit mobilenet_v1 mobilenet_v2 mobilevit mobilevitv2 poolformer pvt pvt_v2 regnet
        resnet swiftformer swin swinv2 vit""",
    "image features": "dinov2_with_registers dinov3_vit swin2sr vitdet",
    "segmentation": "data2vec-vision segformer upernet",
    "detection": "conditional_detr deformable_detr detr rt_detr yolos",
    "depth": "depth_anything dpt glpn",
    "video": "timesformer videomae vivit",
    "speech": "data2vec-audio hubert sew sew-d unispeech wav2vec2 wav2vec2-conformer wavlm",
    "speech features": "parakeet_ctc wav2vec2-bert",
    "spectrogram": "audio-spectrogram-transformer",
    "transcriber": "moonshine",
    "mel transcriber": "speech_to_text whisper",
    "time series": "patchtsmixer patchtst",
    "text and image": "altclip blip chinese_clip clip clipseg git groupvit owlvit siglip",
    "image to text": "gemma3 llava paligemma",
}


def each(value: object, keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys.split(), value)


# A config gets those of these that it has.
TINY = (
    each(VOCABULARY, "vocab_size src_vocab_size tgt_vocab_size entity_vocab_size")
    | each(VOCABULARY, "decoder_vocab_size vocab_size_per_layer_input")
    | each(32, "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size pooler_hidden_size")
    | each(32, "word_embed_proj_dim input_embedding_size output_embedding_size entity_emb_size")
    | each(32, "projection_dim projection_size output_hidden_size attention_hidden_size lru_width")
    | each(32, "true_hidden_size intra_bottleneck_size cross_attention_hidden_size image_size")
    | each(64, "intermediate_size d_ff dff d_inner n_inner ffn_dim hidden_dim ffn_hidden_size")
    | each(64, "encoder_ffn_dim decoder_ffn_dim intermediate_size_mlp")
    | each(16, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size")
    | each(16, "kv_lora_rank q_lora_rank num_mel_bins feature_projection_input_dim")
    | each(2, "num_hidden_layers num_layers n_layer n_layers")
    | each(1, "encoder_layers decoder_layers num_encoder_layers num_decoder_layers")
    | each(1, "encoder_num_hidden_layers decoder_num_hidden_layers first_k_dense_replace")
    | each(4, "num_attention_heads num_heads n_head n_heads")
    | each(4, "encoder_attention_heads decoder_attention_heads")
    | each(4, "num_encoder_attention_heads num_decoder_attention_heads")
    | each(4, "encoder_num_attention_heads decoder_num_attention_heads")
    | each(4, "encoder_num_key_value_heads decoder_num_key_value_heads")
    | each(2, "num_key_value_heads num_experts_per_tok moe_k num_conv_pos_embedding_groups")
    | each(8, "head_dim d_head d_kv kv_channels v_head_dim global_head_dim patch_size")
    | each(8, "num_conv_pos_embeddings state_size mamba_d_state hidden_size_per_layer_input")
    | each(4, "num_experts num_local_experts n_routed_experts moe_num_experts num_frames")
    | each(4, "rotary_dim qk_rope_head_dim qk_nope_head_dim sliding_window local_attention")
    | each(4, "attention_window window_size attention_window_size attention_chunk_size")
    | each(4, "chunk_size mamba_chunk_size num_queries num_detection_tokens")
    | each(1, "n_group topk_group")
    | each(64, "max_position_embeddings n_positions max_seq_len max_target_positions")
    | each(False, "use_cache use_associative_scan")
)

WAVE = {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 3)}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
PYRAMID = STAGES | {"num_attention_heads": [1, 2, 2, 4], "image_size": 64}
SWIN = {"depths": [2, 1], "num_heads": [2, 4], "embed_dim": 16, "patch_size": 2}
BOTH_ATTENTIONS = {"layer_types": ["sliding_attention", "full_attention"]}
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 8}
LATENT = {"num_key_value_heads": 4, "head_dim": 4, "num_experts_per_tok": 2}
SERIES = {"context_length": 32, "patch_length": 8, "patch_stride": 4}
RESNET = STAGES | {"model_type": "resnet", "embedding_size": 8, "out_indices": [2, 3, 4]}
FOUR_PATCHES = {"vision_config": {"patch_size": 16}}

# What a model type needs besides.
OWN: dict[str, dict[str, Any]] = {
    **each(WAVE, "data2vec-audio hubert sew sew-d unispeech wav2vec2 wav2vec2-conformer wavlm"),
    **each(STAGES | {"patch_size": 2, "image_size": 48}, "convnext convnextv2 poolformer resnet"),
    **each({"backbone_config": RESNET}, "conditional_detr detr"),
    **each(PYRAMID, "pvt pvt_v2"),
    **each(PYRAMID | {"decoder_hidden_size": 8}, "segformer glpn"),
    **each(SWIN, "swin swinv2"),
    **each(BOTH_ATTENTIONS, "cohere2 gemma3_text gemma4_text"),
    **each(LATENT, "deepseek_v2 deepseek_v3"),
    **each(SERIES, "patchtsmixer patchtst"),
    "audio-spectrogram-transformer": {"max_length": 32, "frequency_stride": 4, "time_stride": 4},
    "bamba": MAMBA2 | {"attn_layer_indices": [1]},
    "big_bird": {"attention_type": "original_full"},
    "bit": STAGES | {"embedding_size": 8, "num_groups": 2, "hidden_sizes": [32, 32, 64, 64]},
    "canine": {"num_hash_buckets": 64, "local_transformer_stride": 4, "downsampling_rate": 2},
    "clipseg": {"extract_layers": [0, 1]},
    "cvt": {"embed_dim": [8, 16, 24], "depth": [1, 2, 3], "num_heads": [1, 2, 2]},
    "data2vec-vision": {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 32, "ffn_hidden_size": 32, "moe_top_k": 2},
    },
    "deformable_detr": {"backbone_config": RESNET, "decoder_layers": 2},
    "depth_anything": {
        "backbone_config": {"model_type": "dinov2"}
        | {"out_indices": [1, 2], "reshape_hidden_states": False},
        "reassemble_hidden_size": 32,
        "reassemble_factors": [2, 0.5],
        "neck_hidden_sizes": [8, 16],
        "fusion_hidden_size": 8,
    },
    "dpt": {
        "backbone_out_indices": [0, 1],
        "reassemble_factors": [2, 0.5],
        "neck_hidden_sizes": [8, 16],
        "fusion_hidden_size": 8,
    },
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.3, "hidden_dim": 320}
    | {"image_size": 64},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1, "mask_token_id": 5, "token_dropout": True}
    | {"position_embedding_type": "rotary"},
    "falcon_h1": MAMBA2 | {"mamba_d_ssm": 64},
    "focalnet": STAGES | {"embed_dim": 8, "hidden_sizes": [8, 16, 32, 64], "patch_size": 2},
    "funnel": {"block_sizes": [1, 1], "architectures": ["FunnelModel"]},
    "gemma3": {"mm_tokens_per_image": 4},
    "gemma3n_text": BOTH_ATTENTIONS
    | {"num_kv_shared_layers": 0, "intermediate_size": 64, "laurel_rank": 8}
    | {"activation_sparsity_pattern": [0.95, 0.0]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "groupvit": {
        "vision_config": {"depths": [1, 1], "num_group_tokens": [4, 0], "num_output_groups": [4, 4]}
    },
    "hgnet_v2": {"image_size": 64},
    "hiera": {"embed_dim": 8, "depths": [1, 1, 1, 1], "image_size": [64, 64], "num_layers": 4}
    | {"patch_size": [7, 7]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "jetmoe": {"num_attention_heads": 4},
    "levit": {"hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 2], "depths": [1, 1, 1]}
    | {"key_dim": [8, 8, 8], "image_size": 64, "patch_size": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
    "llava": FOUR_PATCHES,
    "longt5": {"local_radius": 3},
    "mamba2": {"num_heads": 8, "n_groups": 2},
    "minimax": {"block_size": 4},
    "mobilenet_v1": {"depth_multiplier": 0.25, "image_size": 64},
    "mobilenet_v2": {"depth_multiplier": 0.25, "image_size": 64},
    "mobilevit": {"hidden_sizes": [16, 16, 16], "patch_size": 2, "image_size": 96},
    "mobilevitv2": {"width_multiplier": 0.25, "patch_size": 2, "image_size": 64},
    "nemotron": {"num_key_value_heads": 2},
    "paligemma": FOUR_PATCHES,
    "pegasus_x": {"block_size": 4, "num_global_tokens": 2},
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]}
    | each(8, "linear_key_head_dim linear_value_head_dim")
    | each(2, "linear_num_key_heads linear_num_value_heads"),
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "regnet": STAGES | {"groups_width": 8},
    "rt_detr": {"backbone_config": RESNET, "encoder_in_channels": [16, 24, 32], "image_size": 64}
    | {"encoder_hidden_dim": 32, "decoder_in_channels": [32, 32, 32]},
    "speech_to_text": {"input_feat_per_channel": 16, "conv_channels": 16},
    "swiftformer": {"depths": [1, 1, 1, 1], "embed_dims": [8, 16, 24, 32], "image_size": 64},
    "swin2sr": SWIN | {"patch_size": 1, "image_size": 8},
    "switch_transformers": {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    "upernet": {"backbone_config": RESNET, "use_auxiliary_head": False},
    "vitdet": {"pretrain_image_size": 16, "window_size": 3, "window_block_indices": [0]}
    | {"use_relative_position_embeddings": True},
    "vivit": {"tubelet_size": [2, 8, 8]},
    "whisper": {"max_source_positions": 8},
    "xlstm": {"embedding_dim": 128, "hidden_size": 128, "num_blocks": 2, "num_heads": 2},
    "yolos": {"image_size": [32, 48]},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "n_mamba_heads": 2, "adapter_rank": 4}
    | {"attention_hidden_size": 64, "use_mamba_kernels": False},
}
