#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include "io/import/jobs/documents.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

// Aliases can make a small file stand for an endless one.
class YamlWalk {
 public:
  explicit YamlWalk(const Origin& origin) : origin_(origin) {}

  void visit(const YAML::Node& node, const std::string& name, int depth) {
    constexpr int kDeepest = 32;
    constexpr size_t kNodeCost = 256;
    spend(kNodeCost + name.size() + (node.IsScalar() ? node.Scalar().size() : 0));
    if (depth > kDeepest)
      throw InputError(fmt::format("{}: nested deeper than the limit of {}", origin_.file, kDeepest));
    if (node.IsMap()) return visit_map(node, name, depth);
    if (!node.IsSequence()) return settings.set(name, {node.IsScalar() ? node.Scalar() : "null"}, origin_);
    Words values;
    for (const YAML::Node& item : node) {
      visit(item, name, depth + 1);
      if (item.IsScalar()) values.push_back(item.Scalar());
    }
    if (!name.empty()) settings.set(name, values.empty() ? Words{"null"} : values, origin_);
  }

  Settings settings;

 private:
  void visit_map(const YAML::Node& map, const std::string& name, int depth) {
    // A map's own keys override those that it merges in.
    for (const auto& entry : map) {
      if (entry.first.Scalar() == "<<") visit(entry.second, name, depth + 1);
    }
    for (const auto& entry : map) {
      const std::string& key = entry.first.Scalar();
      if (key != "<<") visit(entry.second, name.empty() ? key : fmt::format("{}.{}", name, key), depth + 1);
    }
  }

  void spend(size_t bytes) {
    spent_ += bytes;
    if (spent_ > kLargestDocument) throw InputError(origin_.file + ": it expands beyond the limit of 16 MiB");
  }

  const Origin& origin_;
  size_t spent_ = 0;
};

}  // namespace

Settings read_yaml(const std::string& text, const Origin& origin) {
  try {
    YamlWalk walk(origin);
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap()) throw InputError(origin.file + ": it holds no YAML keys");
    walk.visit(root, "", 0);
    return std::move(walk.settings);
  } catch (const YAML::Exception& error) {
    throw InputError(fmt::format("{}: line {}: not valid YAML: {}{}", origin.file, error.mark.line + 1, error.msg,
                                 contains(text, "\n\t") ? "; indent with spaces, not tabs" : ""));
  }
}

}  // namespace gradwire::jobs
