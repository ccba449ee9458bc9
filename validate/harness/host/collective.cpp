#include "host/collective.h"

#include "host/text.h"

namespace probe {

const std::vector<std::string>& op_names() {
  static const std::vector<std::string> names = {"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                                                 "reduce",     "alltoall",   "sendrecv"};
  return names;
}

const std::vector<Datatype>& datatypes() {
  static const std::vector<Datatype> all = {
      {"int8", 0, 1, 0},    {"uint8", 1, 1, 0},    {"int32", 2, 4, 0},   {"uint32", 3, 4, 0},
      {"int64", 4, 8, 0},   {"uint64", 5, 8, 0},   {"half", 6, 2, 5},    kFloat,
      {"double", 8, 8, 11}, {"bfloat16", 9, 2, 8}, {"f8e4m3", 10, 1, 4}, {"f8e5m2", 11, 1, 5}};
  return all;
}

Op parse_op(const std::string& text, const std::string& what) {
  return static_cast<Op>(parse_name(text, what, op_names()));
}

Datatype parse_datatype(const std::string& text, const std::string& what) {
  std::vector<std::string> names;
  for (const Datatype& datatype : datatypes()) names.emplace_back(datatype.name);
  return datatypes()[parse_name(text, what, names)];
}

Extent extent(Op op, const Datatype& datatype, int64_t requested_bytes, int ranks) {
  const int64_t element = datatype.bytes;
  const int64_t alignment = 16 / element;  // nccl-tests rounds a rank's share down to 16 bytes
  const int64_t whole = requested_bytes / element;
  const int64_t share = whole / ranks / alignment * alignment;
  const int64_t shares = share * ranks;
  switch (op) {
    case Op::kAllGather: return {share, share, shares, shares * element};
    case Op::kReduceScatter: return {share, shares, share, shares * element};
    case Op::kAllToAll: return {share, shares, shares, shares * element};
    default: return {whole, whole, whole, whole * element};
  }
}

double bus_factor(Op op, int ranks) {
  const double remote_share = (ranks - 1.0) / ranks;
  switch (op) {
    case Op::kAllReduce: return 2 * remote_share;
    case Op::kAllGather:
    case Op::kReduceScatter:
    case Op::kAllToAll: return remote_share;
    default: return 1;
  }
}

}  // namespace probe
