#include "host/nccl_log.h"

#include <array>
#include <cstdio>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>

#include "host/text.h"

namespace probe {
namespace {

using Word = std::array<char, 32>;

// The line from `marker` on, or an empty text, which no pattern matches.
const char* from(const std::string& line, const char* marker) {
  return line.c_str() + std::min(line.find(marker), line.size());
}

// As NCCL_ALGO and NCCL_PROTO spell it. Before 2.24 the log has the index.
std::string spelling(const std::string& logged, const std::vector<std::pair<std::string, std::string>>& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (logged == names[i].first || logged == std::to_string(i)) return names[i].second;
  }
  return logged;
}

}  // namespace

NcclLog::NcclLog(const std::string& path) : file_(path) {}

std::string NcclLog::fresh_text() {
  std::string text = unfinished_ + std::string(std::istreambuf_iterator<char>(file_), {});
  const size_t finished = text.rfind('\n') + 1;
  unfinished_ = text.substr(finished);
  text.resize(finished);
  return text;
}

Json parse_choice_of_nccl(const std::string& log) {
  Json choice = Json::object();
  for (const std::string& line : split(log, '\n')) {
    Word algorithm{};
    Word protocol{};
    int low = 0;
    int high = 0;
    const int fields =
        std::sscanf(from(line, "Bytes -> Algo"), "Bytes -> Algo %31s proto %31s channel{Lo..Hi}={%d..%d}",
                    algorithm.data(), protocol.data(), &low, &high);
    if (fields < 2) continue;
    choice = {{"algorithm", spelling(algorithm.data(), {{"TREE", "Tree"},
                                                        {"RING", "Ring"},
                                                        {"COLLNET_DIRECT", "CollNetDirect"},
                                                        {"COLLNET_CHAIN", "CollNetChain"},
                                                        {"NVLS", "NVLS"},
                                                        {"NVLS_TREE", "NVLSTree"},
                                                        {"PAT", "PAT"}})},
              {"protocol", spelling(protocol.data(), {{"LL", "LL"}, {"LL128", "LL128"}, {"SIMPLE", "Simple"}})}};
    if (fields == 4) choice["channels"] = high - low + 1;
  }
  return choice;
}

Json parse_setup_of_nccl(const std::string& log) {
  std::map<std::string, Json> found;
  std::map<int, Json> graphs;
  for (const std::string& line : split(log, '\n')) {
    Word word{};
    Word other{};
    int a = 0;
    int b = 0;
    int c = 0;
    double intra = 0;
    double inter = 0;
    if (std::sscanf(from(line, "Using network"), "Using network %31[^\n]", word.data()) == 1) {
      found["network"] = word.data();
    } else if (std::sscanf(from(line, "NCCL INFO"),
                           "NCCL INFO %d coll channels, %*d collnet channels, %*d nvls channels, %d p2p channels, %d",
                           &a, &b, &c) == 3) {
      found["channels"] = a;
      found["p2p_channels"] = b;
      found["p2p_channels_per_peer"] = c;
    } else if (std::sscanf(from(line, "Pattern "),
                           "Pattern %d, crossNic %*d, nChannels %d, bw %lf/%lf, type %31[^/]/%31[^,]", &a, &b, &intra,
                           &inter, word.data(), other.data()) == 6) {
      graphs[a] = {{"pattern", a},
                   {"channels", b},
                   {"intra_GBps", intra},
                   {"inter_GBps", inter},
                   {"intra_path", word.data()},
                   {"inter_path", other.data()}};
    }
  }
  for (const auto& entry : graphs) found["graphs"].push_back(entry.second);
  return found;
}

}  // namespace probe
