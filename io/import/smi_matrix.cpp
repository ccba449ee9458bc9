#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "io/import/hardware.h"
#include "io/import/words.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

// No GPU has more, so a matrix whose rows add up to more goes through NVSwitch.
constexpr int kMostNvlinksOfAGpu = 18;
constexpr size_t kMostSmiDevices = 384;

// Nearest first. NVLink hides how two GPUs are placed on PCIe.
enum class Nearness { kOneSwitch, kSeveralSwitches, kOneCpu, kApart, kHidden };

class SmiMatrixReader {
 public:
  SmiMatrixReader(std::string_view text, const std::string& origin) : lines_(text, origin) {}

  NodeListing read();

 private:
  int count() const { return static_cast<int>(names_.size()); }
  void read_heading();
  void read_row(int row);
  void read_cell(int row, int column);
  std::vector<int> leaders_within(Nearness nearness) const;
  void build_tree();
  void classify_nvlinks();

  WordLines lines_;
  NodeListing listing_;
  std::vector<std::string> names_;
  int gpus_ = 0;
  std::vector<Nearness> nearness_;
  std::vector<int> nvlinks_;
  std::vector<std::string> cores_;  // By GPU: its CPU affinity.
};

void SmiMatrixReader::read_heading() {
  do {
    if (!lines_.next())
      lines_.fail(
          "this is neither NCCL topology XML nor the output of `nvidia-smi topo -m`, whose heading begins GPU0");
  } while (simplified(lines_.words().front()) != "gpu0");
  for (const std::string& word : lines_.words()) {
    const std::string name = simplified(word);
    if (name == "cpu" || name == "numa") break;
    if (name == fmt::format("gpu{}", count())) ++gpus_;
    names_.push_back(word);
  }
  if (names_.size() > 1 && simplified(names_[1]) == "x") lines_.fail("the heading is missing; copy the whole output");
  if (gpus_ > kMostListedGpus || names_.size() > kMostSmiDevices)
    lines_.fail(fmt::format("the limits are {} GPUs and {} devices", kMostListedGpus, kMostSmiDevices));
  nearness_.resize(names_.size() * names_.size());
  nvlinks_.resize(static_cast<size_t>(gpus_) * gpus_);
}

void SmiMatrixReader::read_cell(int row, int column) {
  const std::string& written = lines_.word(column + 1, "the column for " + quoted_excerpt(names_[column]));
  const std::string cell = simplified(written);
  const std::map<std::string, Nearness> known{{"pix", Nearness::kOneSwitch}, {"pxb", Nearness::kSeveralSwitches},
                                              {"phb", Nearness::kOneCpu},    {"node", Nearness::kOneCpu},
                                              {"c2c", Nearness::kOneCpu},    {"sys", Nearness::kApart},
                                              {"soc", Nearness::kApart}};
  const bool is_nvlink = cell.starts_with("nv") && cell.size() > 2 && cell.size() < 5 &&
                         cell.find_first_not_of("0123456789", 2) == std::string::npos && std::max(row, column) < gpus_;
  if (row == column ? cell != "x" : !is_nvlink && !known.contains(cell)) {
    lines_.fail(fmt::format("{} under {}: expected {}", quoted_excerpt(written), quoted_excerpt(names_[column]),
                            row == column ? "X" : "PIX, PXB, PHB, NODE, SYS or, between GPUs, NV and a number"));
  }
  nearness_[row * count() + column] = known.contains(cell) ? known.at(cell) : Nearness::kHidden;
  if (is_nvlink) nvlinks_[row * gpus_ + column] = std::stoi(cell.substr(2));
  const bool mirrors = nearness_[row * count() + column] == nearness_[column * count() + row] &&
                       (!is_nvlink || nvlinks_[row * gpus_ + column] == nvlinks_[column * gpus_ + row]);
  if (column < row && !mirrors)
    lines_.fail(fmt::format("{} under {} differs from the cell that mirrors it", quoted_excerpt(written),
                            quoted_excerpt(names_[column])));
}

void SmiMatrixReader::read_row(int row) {
  const std::string wanted = "the row of " + quoted_excerpt(names_[row]);
  lines_.require_next(wanted);
  if (simplified(lines_.words().front()) != simplified(names_[row]))
    lines_.fail("expected " + wanted + "; if the terminal wrapped the lines, redirect the output to a file");
  for (int column = 0; column < count(); ++column) read_cell(row, column);
  if (row < gpus_) cores_.push_back(std::ssize(lines_.words()) > count() + 1 ? lines_.words()[count() + 1] : "");
}

// For each device, the first of those that a chain of devices at least that near joins it to.
std::vector<int> SmiMatrixReader::leaders_within(Nearness nearness) const {
  std::vector<int> leaders(count());
  std::iota(leaders.begin(), leaders.end(), 0);
  for (int a = 0; a < count(); ++a) {
    for (int b = 0; b < a; ++b) {
      const Nearness between = nearness_[a * count() + b];
      const bool share_cores = nearness == Nearness::kOneCpu && between == Nearness::kHidden && cores_[a] == cores_[b];
      if (between > nearness && !share_cores) continue;
      const int kept = std::min(leaders[a], leaders[b]);
      const int dropped = std::max(leaders[a], leaders[b]);
      std::ranges::replace(leaders, dropped, kept);
    }
  }
  return leaders;
}

void SmiMatrixReader::build_tree() {
  using Kind = NodeListing::Kind;
  std::vector<int> parents(count(), -1);
  for (const Nearness level : {Nearness::kOneCpu, Nearness::kSeveralSwitches, Nearness::kOneSwitch}) {
    const std::vector<int> leaders = leaders_within(level);
    for (int device = 0; device < count(); ++device) {
      if (leaders[device] == device) {
        listing_.parts.push_back({level == Nearness::kOneCpu ? Kind::kCpu : Kind::kSwitch, parents[device]});
      }
      parents[device] =
          leaders[device] == device ? static_cast<int>(listing_.parts.size()) - 1 : parents[leaders[device]];
    }
  }
  for (int device = 0; device < count(); ++device)
    listing_.parts.push_back({device < gpus_ ? Kind::kGpu : Kind::kNic, parents[device], names_[device], 0, 0, device});
  if (std::ranges::any_of(nvlinks_, [](int links) { return links > 0; }))
    listing_.assumptions.emplace_back(
        "NVLink hides the PCIe path between GPUs, so two share a switch only where a NIC shows it");
}

void SmiMatrixReader::classify_nvlinks() {
  int links = std::accumulate(nvlinks_.begin(), nvlinks_.begin() + gpus_, 0);
  const int each = gpus_ > 1 ? nvlinks_[1] : 0;
  if (links > kMostNvlinksOfAGpu && std::ranges::count(nvlinks_, each) == int64_t{gpus_} * (gpus_ - 1)) {
    listing_.interconnect = Interconnect::kNvswitch;
    listing_.nvswitch_links = links = each;
  } else {
    set_direct_nvlinks(listing_, nvlinks_, gpus_);
  }
  if (links <= 6) {
    listing_.gpu = links == 0 ? "l40s" : "v100-sxm-32gb";
  } else if (links <= 12) {
    listing_.gpu = links == 8
                       ? "h800"
                       : (listing_.interconnect == Interconnect::kNvlinkPairs ? "a100-pcie-80gb" : "a100-sxm-80gb");
  } else {
    listing_.gpu = "h100-sxm";
  }
}

NodeListing SmiMatrixReader::read() {
  read_heading();
  for (int row = 0; row < count(); ++row) read_row(row);
  // The legend's lines, such as "NIC0: mlx5_0", give the names that NCCL knows.
  while (lines_.next()) {
    for (std::string& name : names_) {
      if (lines_.words().size() == 2 && lines_.words().front() == name + ":") name = lines_.words().back();
    }
  }
  build_tree();
  classify_nvlinks();
  return std::move(listing_);
}

}  // namespace

NodeListing read_smi_matrix(std::string_view text, const std::string& origin) {
  return SmiMatrixReader(text, origin).read();
}

}  // namespace gradwire
