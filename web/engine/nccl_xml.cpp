// Debian has pugixml only as machine code.
#include "io/import/hardware.h"
#include "sim/error.h"

namespace gradwire {

NodeListing read_nccl_xml(std::string_view /*text*/, const std::string& origin) {
  throw InputError("the page cannot read NCCL's XML; give it `nvidia-smi topo -m` output, or use the gradwire program")
      .within(origin);
}

}  // namespace gradwire
