#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/config_v41.h"
#include "checkpoint/download.h"
#include "checkpoint/settings.h"

namespace lockstep {
namespace {

// Far above any real model, and low enough that every side of a matrix fits an int.
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxWidth = 1 << 16;
constexpr int kMaxHeadDim = 1 << 12;
constexpr int kMaxHeads = 1 << 10;
constexpr int kMaxLayers = 1 << 9;
constexpr int kMaxExperts = 1 << 12;
constexpr int kMaxExpertsPerToken = 64;
constexpr int kMaxPositions = 1 << 26;
constexpr int kMaxAttendedRows = 1 << 20;
constexpr int kMaxSinkhornIterations = 1000;
constexpr double kMinEpsilon = 1e-30;
constexpr double kMinFactor = 1e-6;
constexpr double kMaxFactor = 1e6;

constexpr int kOfficialDsparkStages = 3;

int read_width(const Settings& settings, std::string_view key) {
  const int width = settings.integer(key, 1, kMaxWidth);
  if (width % 32 != 0) settings.unsupported(key, "only multiples of 32");
  return width;
}

double read_theta(const Settings& settings, std::string_view key) {
  return settings.number(key, 2, 1e12);
}

Architecture read_architecture(const Settings& settings) {
  const std::string type = settings.text("model_type");
  if (type == "deepseek_v4") return Architecture::kV4;
  if (type == "deepseek_v41") return Architecture::kV41;
  settings.unsupported("model_type", R"(only "deepseek_v4" and "deepseek_v41")");
}

void refuse_unimplemented_settings(const Settings& settings) {
  settings.allow_only("hc_mult", std::to_string(kStreams));
  settings.allow_only("qk_rope_head_dim", std::to_string(kRotaryDims));
  settings.allow_only("index_head_dim", std::to_string(kIndexDims));
  settings.allow_only("compress_rate_csa", std::to_string(kShortRatio));
  settings.allow_only("compress_rate_hca", std::to_string(kLongRatio));
  settings.allow_only("num_key_value_heads", "1");
  settings.allow_only("n_shared_experts", "1");
  settings.allow_only("n_group", "1");
  settings.allow_only("topk_group", "1");
  settings.allow_only("first_k_dense_replace", "0");
  settings.allow_only("scoring_func", R"("sqrtsoftplus")");
  settings.allow_only("topk_method", R"("noaux_tc")");
  settings.allow_only("norm_topk_prob", "true");
  settings.allow_only("hidden_act", R"("silu")");
  settings.allow_only("tie_word_embeddings", "false");
  settings.allow_only("attention_bias", "false");
  settings.allow_only("mlp_bias", "false");
  if (settings.has("compress_rates")) {
    const Settings rates = settings.section("compress_rates");
    rates.allow_only("compressed_sparse_attention", std::to_string(kShortRatio));
    rates.allow_only("heavily_compressed_attention", std::to_string(kLongRatio));
  }
}

// NVIDIA's copies keep quant_method as "fp8", and name their experts' type in a key of their own.
void refuse_nvfp4(const Settings& quantization, std::string_view source, const Config& config) {
  for (const std::string_view key : {"moe_quant_algo", "quant_algo", "format"}) {
    const std::string value = quantization.has(key) ? quantization.text(key) : "";
    if (value.find("NVFP4") == std::string::npos && !value.starts_with("nvfp4")) continue;
    fail("{} describes an NVFP4 copy, made for NVIDIA's GPUs, which is not supported. {}", source,
         what_to_download(config));
  }
}

// expert_dtype and scale_fmt are not read: each tensor's own type decides.
void check_quantization(const Settings& settings, std::string_view source, const Config& config) {
  if (!settings.has("quantization_config")) return;
  const Settings quantization = settings.section("quantization_config");
  refuse_nvfp4(quantization, source, config);
  quantization.allow_only("quant_method", R"("fp8")");
  quantization.allow_only("fmt", R"("e4m3")");
  quantization.allow_only("activation_scheme", R"("dynamic")");
  quantization.allow_only("weight_block_size",
                          config.architecture == Architecture::kV4 ? "[128, 128]" : "[32, 32]");
}

void read_tokens(const Settings& settings, Config& config) {
  const int last = config.vocab_size - 1;
  config.bos_token = settings.integer("bos_token_id", 0, last, config.bos_token);
  if (settings.is_list("eos_token_id")) {
    const std::vector<int> ids = settings.integers("eos_token_id", 0, last);
    if (ids.size() != 1) settings.unsupported("eos_token_id", "only models with one end token");
    config.eos_token = ids.front();
  } else {
    config.eos_token = settings.integer("eos_token_id", 0, last, config.eos_token);
  }
}

void read_trunk(const Settings& settings, Config& config) {
  config.vocab_size = settings.integer("vocab_size", 2, kMaxVocabulary);
  config.hidden_size = read_width(settings, "hidden_size");
  config.layers = settings.integer("num_hidden_layers", 1, kMaxLayers);
  config.max_positions = settings.integer("max_position_embeddings", 1, kMaxPositions);
  // V4's default would be wrong for V4.1, by 14 orders of magnitude.
  const std::optional<double> usual_eps = config.architecture == Architecture::kV4
                                              ? std::optional<double>(config.norm_eps)
                                              : std::nullopt;
  config.norm_eps = static_cast<float>(settings.number("rms_norm_eps", kMinEpsilon, 1, usual_eps));
  config.hc_eps = static_cast<float>(settings.number("hc_eps", kMinEpsilon, 1, config.hc_eps));
  config.sinkhorn_iterations =
      settings.integer("hc_sinkhorn_iters", 1, kMaxSinkhornIterations, config.sinkhorn_iterations);
}

std::vector<int> ratios_from_layer_types(const Settings& settings, int layers) {
  std::vector<int> ratios;
  for (const std::string& type : settings.texts("layer_types")) {
    if (type == "sliding_attention") {
      ratios.push_back(0);
    } else if (type == "compressed_sparse_attention") {
      ratios.push_back(kShortRatio);
    } else if (type == "heavily_compressed_attention") {
      ratios.push_back(kLongRatio);
    } else {
      settings.unsupported("layer_types", fmt::format("no layer of type {}", type));
    }
  }
  if (std::ssize(ratios) != layers) {
    settings.invalid("layer_types", fmt::format("as long as num_hidden_layers, {}", layers));
  }
  return ratios;
}

// The trunk's ratios, then a zero for each drafter block that the config lists.
std::vector<int> read_ratios(const Settings& settings, int layers, int low_ratio, int high_ratio) {
  if (settings.has("layer_types")) return ratios_from_layer_types(settings, layers);
  const std::string_view key = "compress_ratios";
  std::vector<int> ratios = settings.integers(key, 0, kMaxPositions);
  for (const int ratio : ratios) {
    if (ratio != 0 && ratio != low_ratio && ratio != high_ratio) {
      settings.unsupported(
          key, fmt::format("the ratios 0, {} and {}, and not {}", low_ratio, high_ratio, ratio));
    }
  }
  if (std::ssize(ratios) < layers || std::ssize(ratios) > layers + kMaxDrafterBlocks ||
      std::any_of(ratios.begin() + layers, ratios.end(), [](int ratio) { return ratio != 0; })) {
    settings.invalid(key, fmt::format("one ratio for each of num_hidden_layers, {}, and then a 0 "
                                      "for each drafter block",
                                      layers));
  }
  return ratios;
}

void read_attention(const Settings& settings, Config& config) {
  config.heads = settings.integer("num_attention_heads", 1, kMaxHeads);
  config.head_dim = settings.integer("head_dim", 1, kMaxHeadDim);
  if (config.head_dim % 64 != 0 || config.head_dim <= kRotaryDims) {
    settings.unsupported("head_dim", "only multiples of 64 from 128");
  }
  config.q_rank = read_width(settings, "q_lora_rank");
  config.output_groups = settings.integer("o_groups", 1, kMaxHeads);
  if (config.heads % config.output_groups != 0) {
    settings.invalid("o_groups", fmt::format("a divisor of num_attention_heads, {}", config.heads));
  }
  config.output_rank = read_width(settings, "o_lora_rank");
  config.window = settings.integer("sliding_window", 1, kMaxAttendedRows);
  config.index_heads = settings.integer("index_n_heads", 1, kMaxHeads);
  config.index_topk = settings.integer("index_topk", 1, kMaxAttendedRows);
}

// transformers gives the rotary width as a share of the head.
void check_rotary_share(const Settings& settings, int head_dim) {
  const std::string_view key = "partial_rotary_factor";
  if (settings.has(key) && std::lround(settings.number(key, 0, 1) * head_dim) != kRotaryDims) {
    settings.unsupported(key, fmt::format("only {} rotary dims in a head", kRotaryDims));
  }
}

YarnConfig read_yarn(const Settings& rope, int head_dim) {
  check_rotary_share(rope, head_dim);
  const std::string_view type_key =
      rope.has("type") && !rope.has("rope_type") ? "type" : "rope_type";
  const std::string type =
      rope.has(type_key) || rope.has("factor") ? rope.text(type_key) : "default";
  YarnConfig yarn;
  if (type == "default") return yarn;
  if (type != "yarn") rope.unsupported(type_key, R"(only "yarn" and "default")");
  rope.allow_only_keys({"type", "rope_type", "rope_theta", "partial_rotary_factor", "factor",
                        "original_max_position_embeddings", "beta_fast", "beta_slow",
                        "attention_factor", "truncate"});
  rope.allow_only("attention_factor", "1");
  rope.allow_only("truncate", "true");
  yarn.factor = rope.number("factor", 1, kMaxFactor);
  yarn.original_max_positions = rope.integer("original_max_position_embeddings", 1, kMaxPositions);
  yarn.beta_fast = rope.number("beta_fast", kMinFactor, kMaxFactor, yarn.beta_fast);
  yarn.beta_slow = rope.number("beta_slow", kMinFactor, yarn.beta_fast, yarn.beta_slow);
  return yarn;
}

// transformers keeps one set of parameters for window-only layers and one for the others.
void read_rope_by_layer_kind(const Settings& parameters, Config& config) {
  const Settings main = parameters.section("main");
  if (read_yarn(main, config.head_dim).factor != 1) {
    main.unsupported("factor", "window-only layers without YaRN");
  }
  config.rope_theta = read_theta(main, "rope_theta");
  const Settings compress = parameters.section("compress");
  config.compress_rope_theta = read_theta(compress, "rope_theta");
  config.yarn = read_yarn(compress, config.head_dim);
}

void read_rope(const Settings& settings, Config& config) {
  check_rotary_share(settings, config.head_dim);
  const std::string_view key = settings.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  if (settings.has(key)) {
    const Settings rope = settings.section(key);
    if (rope.has("main") || rope.has("compress")) return read_rope_by_layer_kind(rope, config);
    config.yarn = read_yarn(rope, config.head_dim);
  }
  config.rope_theta = read_theta(settings, "rope_theta");
  config.compress_rope_theta = read_theta(settings, "compress_rope_theta");
}

int read_hash_layers(const Settings& settings, int layers) {
  const std::string_view key = "mlp_layer_types";
  // A copy cut down to its first layers keeps the full model's count.
  if (!settings.has(key))
    return std::min(settings.integer("num_hash_layers", 0, kMaxLayers), layers);
  const std::vector<std::string> types = settings.texts(key);
  if (std::ssize(types) != layers) {
    settings.invalid(key, fmt::format("as long as num_hidden_layers, {}", layers));
  }
  const auto learned = std::ranges::find_if(types, [](auto& type) { return type != "hash_moe"; });
  if (std::count(learned, types.end(), "moe") != types.end() - learned) {
    settings.unsupported(key, R"(only "hash_moe" layers followed by "moe" layers)");
  }
  return static_cast<int>(learned - types.begin());
}

void read_experts(const Settings& settings, Config& config) {
  config.experts = settings.integer("n_routed_experts", 1, kMaxExperts);
  config.experts_per_token =
      settings.integer("num_experts_per_tok", 1, std::min(config.experts, kMaxExpertsPerToken));
  config.expert_width = read_width(settings, "moe_intermediate_size");
  config.routed_scale =
      static_cast<float>(settings.number("routed_scaling_factor", kMinFactor, kMaxFactor));
  config.swiglu_limit = static_cast<float>(settings.number("swiglu_limit", kMinFactor, kMaxFactor));
}

DsparkConfig read_dspark(const Settings& settings, const Config& config) {
  DsparkConfig dspark;
  dspark.block_size = settings.integer("dspark_block_size", 1, kMaxDraftTokens);
  dspark.noise_token = settings.integer("dspark_noise_token_id", 0, config.vocab_size - 1);
  dspark.markov_rank = read_width(settings, "dspark_markov_rank");
  const std::string_view key = "dspark_target_layer_ids";
  dspark.target_layers = settings.ascending(key, 0, config.layers - 1);
  if (dspark.target_layers.empty()) settings.invalid(key, "one or more layers");
  return dspark;
}

void read_v4_drafter(const Settings& settings, int listed_blocks, Config& config) {
  const std::string_view key = "num_nextn_predict_layers";
  // DSpark configs still count one next-token layer, so only their own keys tell them apart.
  if (settings.integer("dspark_block_size", 0, kMaxDraftTokens, 0) > 0) {
    config.drafter = DrafterKind::kDspark;
    config.drafter_blocks = listed_blocks > 0 ? listed_blocks : kOfficialDsparkStages;
    config.dspark = read_dspark(settings, config);
    config.dspark.experts = config.experts;
    config.dspark.experts_per_token = config.experts_per_token;
    return;
  }
  config.drafter_blocks = settings.integer(key, 0, kMaxLayers, std::min(listed_blocks, 1));
  if (config.drafter_blocks > 1) settings.unsupported(key, "at most one MTP block");
  if (config.drafter_blocks == 1) config.drafter = DrafterKind::kMtp;
}

void read_v41_drafter(const Settings& settings, Config& config) {
  const std::string_view key = "num_nextn_predict_layers";
  config.drafter_blocks = settings.integer(key, 0, kMaxDrafterBlocks);
  if (config.drafter_blocks == 0) return;
  if (settings.integer("dspark_block_size", 0, kMaxDraftTokens, 0) == 0)
    settings.unsupported(key,
                         "V4.1 with a DSpark drafter, which has a dspark_block_size, or with none");
  config.drafter = DrafterKind::kDspark;
  config.dspark = read_dspark(settings, config);
  config.dspark.experts = settings.integer("dspark_n_routed_experts", 1, config.experts);
  config.dspark.experts_per_token = settings.integer(
      "dspark_num_experts_per_tok", 1, std::min(config.dspark.experts, config.experts_per_token));
}

void read_common(const Settings& settings, Config& config) {
  refuse_unimplemented_settings(settings);
  read_trunk(settings, config);
  read_tokens(settings, config);
  read_attention(settings, config);
  read_rope(settings, config);
  read_experts(settings, config);
}

Config read_v4(const Settings& settings) {
  Config config;
  read_common(settings, config);
  config.hash_layers = read_hash_layers(settings, config.layers);
  const std::vector<int> ratios = read_ratios(settings, config.layers, kShortRatio, kLongRatio);
  config.compress_ratios.assign(ratios.begin(), ratios.begin() + config.layers);
  read_v4_drafter(settings, static_cast<int>(ratios.size()) - config.layers, config);
  return config;
}

// The outer object is that of a model of text and images, and holds the token ids.
Config read_v41(const Settings& outer) {
  const Settings settings = outer.section("text_config");
  outer.allow_only("tie_word_embeddings", "false");
  outer.allow_only_keys({"model_type", "text_config", "quantization_config", "bos_token_id",
                         "eos_token_id", "tie_word_embeddings", "lockstep_synth",
                         // These matter only to images or to transformers.
                         "vision_config", "image_token_id", "pad_token_id", "_name_or_path",
                         "architectures", "auto_map", "dtype", "torch_dtype",
                         "transformers_version", "use_cache"});
  if (outer.has("quantization_config")) {
    outer.section("quantization_config")
        .allow_only_keys({"quant_method", "fmt", "activation_scheme", "weight_block_size",
                          "scale_fmt", "expert_dtype", "modules_to_not_convert"});
  }
  settings.allow_only("model_type", R"("deepseek_v41_text")");
  settings.allow_only("num_hash_layers", "0");
  refuse_unknown_v41_keys(settings);
  Config config;
  config.architecture = Architecture::kV41;
  read_common(settings, config);
  read_tokens(outer, config);
  config.compress_ratios = read_ratios(settings, config.layers, 1, 2);
  config.compress_ratios.resize(config.layers);
  config.sharing = read_sharing(settings, config);
  config.engram = read_engram(settings, config);
  read_v41_drafter(settings, config);
  return config;
}

}  // namespace

Config read_config(const Settings& settings) {
  return read_architecture(settings) == Architecture::kV4 ? read_v4(settings) : read_v41(settings);
}

Config parse_config(std::string_view text, std::string_view source) {
  const Json json = parse_json(text, source);
  const Settings settings(json, source);
  Config config = read_config(settings);
  check_quantization(settings, source, config);
  return config;
}

std::string what_to_download(const Config& config) {
  constexpr int kProHiddenSize = 7168;
  const char* release = config.architecture == Architecture::kV41 ? "V4.1-Flash-1017"
                        : config.hidden_size == kProHiddenSize    ? "V4-Pro-0813"
                                                                  : "V4-Flash-0731";
  return fmt::format(
      "Get the official files with `hf download deepseek-ai/DeepSeek-{}`, or a GGUF file of them.",
      release);
}

Config read_config(const std::filesystem::path& path) {
  return parse_config(read_download(path), path.string());
}

}  // namespace lockstep
