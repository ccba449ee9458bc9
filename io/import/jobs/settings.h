#pragma once

#include <cstdint>
#include <map>

#include "io/import/jobs/text.h"

namespace gradwire::jobs {

// Of two that disagree, the later wins: a log tells what really ran.
enum class Source { kFile, kCommand, kLog, kUser };

struct Origin {
  Source source = Source::kFile;
  std::string file;
};

struct Setting {
  std::string name;
  Words values;  // None for a flag that stands alone.
  Origin origin;
};

// All that a job's files say, whatever their formats, under dotted names in lower case with underscores. A framework's
// own settings keep their names. Others begin with `ds.` (DeepSpeed's JSON), `env.`, `log.` (what a log says in
// sentences), `shape.` and `hf.` (a model as torchtitan and transformers print it), or `given.` (the user's flags).
class Settings {
 public:
  // Spellings of one setting.
  using Names = std::vector<std::string_view>;

  void set(std::string_view name, Words values, const Origin& origin);
  void add(const Settings& others);
  // Names are also looked for under these prefixes, each of which ends in a dot.
  void look_under(Words sections) { sections_ = std::move(sections); }

  // The one from the best source, and of those the first. None, null and "auto" count as absent.
  const Setting* find(const Names& names) const;
  bool has(const Names& names) const { return find(names) != nullptr; }
  bool has_section(std::string_view prefix) const;
  const std::map<std::string, Setting, std::less<>>& all() const { return settings_; }

  // These throw InputError for a value of another kind, or one that is unresolved.
  std::optional<double> number(const Names& names) const;
  std::optional<int64_t> integer(const Names& names) const;
  // At least 1.
  std::optional<int64_t> count(const Names& names) const;
  bool flag(const Names& names, bool fallback = false) const;
  // In lower case.
  std::string text(const Names& names, std::string_view fallback = "") const;
  // The words in all of its values, in lower case: "['mlp', 'moe']" has two.
  Words list(const Names& names) const;

  // Empty unless it is a whole number of at least 1.
  std::optional<int64_t> count_if_known(const Names& names) const;

 private:
  std::map<std::string, Setting, std::less<>> settings_;
  Words sections_;
};

[[noreturn]] void refuse(const Setting& setting, const std::string& advice);

// Puts in the values of OmegaConf's `${a.b}`, `${.sibling}`, `${multiply:x,y}` and the like, where they are known.
void resolve_references(Settings& settings);

}  // namespace gradwire::jobs
