#include "io/import/hugging_face_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

#include "io/catalog.h"
#include "io/files.h"
#include "sim/error.h"

namespace gradwire {
namespace {

const Json& model_families() {
  static const Json kFamilies = embedded_json("workloads/data/model_families.json");
  return kFamilies;
}

const Json& transformers_defaults() {
  static const Json kDefaults = embedded_json("workloads/data/transformers_defaults.json");
  return kDefaults;
}

// It may refer to `setting` itself.
std::span<const std::string> spellings_of(const std::string& setting) {
  static const auto kSpellings = model_families()["spellings"].get<std::map<std::string, std::vector<std::string>>>();
  const auto found = kSpellings.find(setting);
  return found == kSpellings.end() ? std::span(&setting, 1) : std::span(found->second);
}

bool has_part_in(const char* list, const std::string& key) {
  const std::string marked = '^' + key + '$';
  return std::ranges::any_of(model_families()[list], [&](const Json& part) {
    return marked.find(part.get_ref<const std::string&>()) != std::string::npos;
  });
}

// Python writes these words, which JSON lacks. No shape depends on one, so they become null.
std::string without_infinities(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords{"-Infinity", "Infinity", "NaN"};
  std::string json;
  bool is_quoted = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(kWords, [&](std::string_view each) { return text.starts_with(each); });
    if (!is_quoted && word != kWords.end()) {
      json += "null";
      text.remove_prefix(word->size());
      continue;
    }
    if (text.front() == '"') is_quoted = !is_quoted;
    const std::string_view next = text.substr(0, text.front() == '\\' ? 2 : 1);
    json += next;
    text.remove_prefix(next.size());
  }
  return json;
}

bool is_other_tower(const std::string& key) {
  return key == "vision_config" || key == "audio_config" || key == "visual" || key == "vision_encoder";
}

// Most fractions are rates and scales, but some give a width as a multiple of the hidden size.
bool could_be_a_size(const std::string& key, const Json& value) {
  if (value.is_number_float()) return key.ends_with("ratio") || key.find("ffn_") != std::string::npos;
  return !value.empty() && value != 0 && value != false;
}

}  // namespace

HuggingFaceConfig::HuggingFaceConfig(const std::string& path) : path_(path) {
  const Json whole = parse_json(without_infinities(to_utf8(read_file(path))), path);
  if (!whole.is_object())
    throw InputError(fmt::format("{}: expected a Hugging Face config.json, which is an object", path));
  const bool is_nested = whole.contains("text_config") && whole["text_config"].is_object();
  has_other_towers_ = is_nested;
  add_keys(is_nested ? whole["text_config"] : whole, "");
  for (const char* shared : {"tie_word_embeddings", "vocab_size", "is_encoder_decoder"}) {
    if (whole.contains(shared)) file_.emplace(shared, whole[shared]);
  }

  if (const Json& type = find("model_type"); type.is_string()) model_type_ = type;
  const Json& families = model_families()["families"];
  if (!families.contains(model_type_)) return;
  const std::string family = families[model_type_].value("as", model_type_);
  implied_ = families[family];
  defaults_ = transformers_defaults().value(family, Json());
}

void HuggingFaceConfig::add_keys(const Json& object, const std::string& prefix) {
  for (const auto& item : object.items()) {
    const std::string key = prefix + item.key();
    if (is_other_tower(key)) {
      has_other_towers_ = true;
    } else if (item.value().is_object() && key.ends_with("_config")) {
      add_keys(item.value(), key + '.');
    } else {
      file_.emplace(key, item.value());
    }
  }
}

const Json& HuggingFaceConfig::find(const std::string& setting) {
  static const Json kNothing;
  const auto keys = spellings_of(setting);
  read_.insert(keys.begin(), keys.end());
  // A null in the file switches a default off.
  if (const auto written = file_.find(key_of(setting)); written != file_.end()) return written->second;
  if (implied_.contains(setting)) return implied_[setting];
  const auto key = std::ranges::find_if(keys, [&](const std::string& each) { return defaults_.contains(each); });
  return key == keys.end() ? kNothing : defaults_[*key];
}

int64_t HuggingFaceConfig::count(const std::string& setting, int64_t fallback, int64_t most) {
  const Json& value = find(setting);
  if (value.is_null()) return fallback;
  if (!value.is_number_integer() || value < 0 || value > most)
    fail(setting, fmt::format("expected one whole number, at most {}", most));
  return value;
}

int64_t HuggingFaceConfig::required(const std::string& setting, int64_t most) {
  const int64_t value = count(setting, 0, most);
  if (value > 0) return value;
  if (!find(setting).is_null()) fail(setting, "expected at least 1");
  throw InputError(
      fmt::format("{}: {} is missing, so this is not the config.json of a transformer that gradwire knows; give "
                  "training.model as a shape",
                  path_, key_of(setting)));
}

bool HuggingFaceConfig::flag(const std::string& setting, bool fallback) {
  const Json& value = find(setting);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) fail(setting, "expected true or false");
  return value;
}

bool HuggingFaceConfig::lists(const std::string& setting, int64_t number) {
  const Json& list = find(setting);
  if (!list.is_null() && !(list.is_array() && std::ranges::all_of(list, &Json::is_number_integer)))
    fail(setting, "expected a list of layers' numbers");
  return std::find(list.begin(), list.end(), number) != list.end();
}

bool HuggingFaceConfig::is_in_file(const std::string& setting) const { return file_.contains(key_of(setting)); }

bool HuggingFaceConfig::is_of_family(const std::string& setting) const {
  return implied_.contains(setting) ||
         std::ranges::any_of(spellings_of(setting), [&](const std::string& key) { return defaults_.contains(key); });
}

std::string HuggingFaceConfig::key_of(const std::string& setting) const {
  const auto keys = spellings_of(setting);
  std::string best = keys.front();
  for (const std::string& key : keys) {
    const auto written = file_.find(key);
    if (written == file_.end()) continue;
    if (!written->second.is_null()) return key;
    best = key;
  }
  return best;
}

void HuggingFaceConfig::fail(const std::string& setting, const std::string& advice) {
  throw InputError(fmt::format("{}: {}: {}: {}; or give training.model as a shape", path_, key_of(setting),
                               compact_json(find(setting)).substr(0, 60), advice));
}

std::vector<std::string> HuggingFaceConfig::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : file_) {
    if (read_.contains(key) || value.is_null() || has_part_in("harmless", key)) continue;
    // The counts were checked with the family's defaults.
    if (defaults_.contains(key) ? value != defaults_[key] : could_be_a_size(key, value) && has_part_in("suspect", key))
      keys.push_back(key);
  }
  return keys;
}

}  // namespace gradwire
