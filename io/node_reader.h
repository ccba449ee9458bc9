#pragma once

#include "io/fields.h"
#include "topologies/cluster_spec.h"

namespace gradwire {

// The object with what its `from` names (a preset, or a file if `reads_files`) copied in underneath it.
// `place` is that of the key, for errors.
Json with_base(const Json& object, const Json& presets, const InputError::Parts& place, bool reads_files);

// Reads a `node` object. What it leaves out is filled in as such machines are usually built.
NodeSpec read_node(Fields& node, Transport transport);

// Single keys of a `node` object.
Gpu read_gpu(Fields& node, const std::string& fallback);
CpuVendor read_cpu(Fields& node, CpuVendor fallback);
Interconnect read_interconnect(Fields& node, const NodeSpec& spec);
Names interconnect_names();

}  // namespace gradwire
