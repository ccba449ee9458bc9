#include "host/report.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>

namespace probe {
namespace {

// One record a line, so that the file can be read with grep and compared with diff.
std::string dump_member(const Json& value) {
  if (!value.is_array() || value.empty()) return one_line(value);
  std::string text;
  for (const Json& record : value) text += (text.empty() ? "[\n" : ",\n") + one_line(record);
  return text + "\n]";
}

}  // namespace

Report::Report(std::string path) : path_(std::move(path)) {
  set({{"format", "gradwire-probe"}, {"version", kFormatVersion}, {"complete", false}, {"warnings", Json::array()}});
}

void Report::set(const Json& members) {
  members_.update(members);
  save();
}

void Report::add(const std::string& section, const Json& record) {
  if (path_.empty()) return;
  append(section, record);
  std::printf("%s %s\n", section.c_str(), one_line(record).c_str());
  std::fflush(stdout);
}

void Report::warn(const std::string& message) {
  if (path_.empty()) return;
  append("warnings", message);
  std::fprintf(stderr, "gradwire-probe: warning: %s\n", message.c_str());
}

void Report::append(const std::string& section, const Json& record) {
  members_[section].push_back(record);
  save();
}

void Report::save() const {
  if (path_.empty()) return;
  std::string text;
  for (const auto& [key, value] : members_.items()) {
    text += (text.empty() ? "{" : ",\n") + one_line(key) + ':' + dump_member(value);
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
