#include "host/report.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>

namespace probe {
namespace {

// One record a line, so that the file can be read with grep and compared with diff.
std::string dump_member(const Json& value) {
  const auto* records = value.as<Json::Array>();
  if (records == nullptr || records->empty()) return value.dump();
  std::string text;
  for (const Json& record : *records) text += (text.empty() ? "[\n" : ",\n") + record.dump();
  return text + "\n]";
}

}  // namespace

Report::Report(std::string path) : path_(std::move(path)) {
  set({{"format", "gradwire-probe"}, {"version", kFormatVersion}, {"complete", false}, {"warnings", Json::Array{}}});
}

void Report::set(const Json::Object& members) {
  for (const auto& [key, value] : members) member(key) = value;
  save();
}

void Report::add(const std::string& section, const Json& record) {
  if (path_.empty()) return;
  append(section, record);
  std::printf("%s %s\n", section.c_str(), record.dump().c_str());
  std::fflush(stdout);
}

void Report::warn(const std::string& message) {
  if (path_.empty()) return;
  append("warnings", message);
  std::fprintf(stderr, "gradwire-probe: warning: %s\n", message.c_str());
}

Json& Report::member(const std::string& key) {
  for (auto& [name, value] : members_) {
    if (name == key) return value;
  }
  return members_.emplace_back(key, Json::Array{}).second;
}

void Report::append(const std::string& section, const Json& record) {
  Json& list = member(section);
  Json::Array records = *list.as<Json::Array>();
  records.push_back(record);
  list = std::move(records);
  save();
}

void Report::save() const {
  if (path_.empty()) return;
  std::string text;
  for (const auto& [key, value] : members_) {
    text += (text.empty() ? "{" : ",\n") + Json(key).dump() + ':' + dump_member(value);
  }
  const std::string draft = path_ + ".part";
  std::ofstream file(draft);
  file << text << "}\n";
  file.close();
  if (!file || std::rename(draft.c_str(), path_.c_str()) != 0) {
    throw std::runtime_error("cannot write " + path_ + ": " + std::strerror(errno));
  }
}

}  // namespace probe
