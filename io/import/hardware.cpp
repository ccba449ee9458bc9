#include "io/import/hardware.h"

#include <algorithm>
#include <span>

namespace gradwire {

NodeListing read_node_listing(std::string_view text, const std::string& origin) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  const bool is_xml = first != std::string_view::npos && text[first] == '<';
  return is_xml ? read_nccl_xml(text, origin) : read_smi_matrix(text, origin);
}

void set_direct_nvlinks(NodeListing& listing, std::vector<int> counts, int gpus) {
  std::vector<ptrdiff_t> peers;
  for (size_t row = 0; row < counts.size(); row += gpus)
    peers.push_back(gpus - std::ranges::count(std::span(counts).subspan(row, gpus), 0));
  const auto [fewest, most] = std::ranges::minmax(peers);
  if (most <= 1) {
    listing.interconnect = most == 0 ? Interconnect::kPcie : Interconnect::kNvlinkPairs;
  } else {
    listing.interconnect = fewest == gpus - 1 ? Interconnect::kNvlinkMesh : Interconnect::kNvlinkCube;
  }
  listing.direct_nvlinks = std::move(counts);
}

}  // namespace gradwire
