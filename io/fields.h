#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "scenario/range.h"
#include "sim/error.h"
#include "sim/units.h"

namespace gradwire {

// The spellings of an enumeration, in the order of its enumerators.
using Names = std::vector<std::string>;

// What a reader asked of one key. The schema is made of these.
struct Question {
  enum class Kind { kInteger, kNumber, kBytes, kRate, kTime, kBoolean, kText, kChoice, kObject, kAnyKeys, kList, kAny };

  std::string path;
  Kind kind = Kind::kAny;
  Range range{};
  Names names;
  bool is_missing = false;  // It is required, and was not given.
};

// A scenario or cluster with its keys as the readers spell them: "Nic-Rate" becomes "nic_rate".
Json with_plain_keys(const Json& written);

// Reads one JSON object. Each value is checked, and recorded with the defaults that were taken, which gives the
// resolved scenario. A key without a default is required, null counts as absent, and every failure is an InputError
// that names the key, the value and the fix.
class Fields {
 public:
  // `path` is the object's place in the scenario, such as "cluster.node"; empty for the root.
  // With `questions`, all that is asked here and below is added to them, and finishing the root always throws.
  Fields(const Json& object, std::string path, std::vector<Question>* questions = nullptr);

  bool has(std::string_view key);
  bool is_object(std::string_view key);
  bool is_list(std::string_view key);
  // The value as written, or null, with nothing recorded.
  const Json& raw(std::string_view key);
  std::vector<std::string> keys() const;

  int64_t integer(std::string_view key, Range range, std::optional<int64_t> fallback = {});
  double number(std::string_view key, Range range, std::optional<double> fallback = {});
  bool boolean(std::string_view key, std::optional<bool> fallback = {});
  std::string text(std::string_view key, const std::optional<std::string>& fallback = {});
  Bytes bytes(std::string_view key, Range range, std::optional<Bytes> fallback = {});
  Rate rate(std::string_view key, std::optional<Rate> fallback = {});
  double seconds(std::string_view key, Range range, std::optional<double> fallback = {});

  // Letter case, hyphens and underscores do not matter.
  template <class Enum>
  Enum choice(std::string_view key, const Names& names, std::optional<Enum> fallback = {}) {
    return static_cast<Enum>(
        index(key, names, fallback ? std::optional(static_cast<size_t>(*fallback)) : std::nullopt));
  }

  // An absent object or list reads as an empty one. A list's keys are "0", "1" and so on, and a lone value counts as
  // a list of one. The reference stays valid as long as this object.
  Fields& object(std::string_view key);
  Fields& list(std::string_view key);
  // Reads `value` in the key's place: for a preset's name that stands for an object.
  Fields& object_as(std::string_view key, const Json& value);

  // Puts a value of the caller's choosing in the resolved scenario.
  void record(std::string_view key, const Json& value);

  // Says that this object was filled in from a file, under the keys that the user has `written` beside its name. An
  // error about any other key, here or below, then names the file.
  void inherits_from(std::string file, const Json& written);
  // The key's path, and the file that it came from.
  InputError::Parts place_of(std::string_view key) const;

  // An error with the key's place and its value, and throwing it.
  InputError::Parts error(std::string_view key, const std::string& advice) const;
  [[noreturn]] void fail(std::string_view key, const std::string& advice) const;

  // Throws if a key, here or below, was never asked for. Otherwise returns the resolved object.
  Json finish() const;

 private:
  size_t index(std::string_view key, const Names& names, std::optional<size_t> fallback);
  template <class Parse>
  auto parse(std::string_view key, Parse parse_text);
  void note(std::string_view key, Question::Kind kind, Range range = {}, const Names& names = {});
  bool is_defaulted(std::string_view key, bool has_fallback);
  double real(std::string_view key, Range range, std::optional<double> fallback);
  Fields& child(std::string_view key, const Json& value);
  std::vector<std::string> written_keys() const;
  void require_within(std::string_view key, double value, Range range, std::string_view unit) const;
  std::string path_to(std::string_view key) const;

  std::shared_ptr<const Json> source_;
  std::shared_ptr<Json> resolved_;
  std::string path_;
  std::string file_;                     // That it inherits from, if any.
  std::shared_ptr<const Json> written_;  // Then, the keys that override the file's.
  std::vector<Question>* questions_;
  bool is_list_ = false;
  std::vector<std::string> asked_;
  std::vector<std::pair<std::string, std::shared_ptr<Fields>>> children_;
};

}  // namespace gradwire
