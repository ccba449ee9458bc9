#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "io/import/traces.h"
#include "io/import/words.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

constexpr double kMostAicbRows = 1e6;
constexpr double kLongestAicbTime = 1e12;  // Nanoseconds.

enum AicbGroup { kTensor, kData, kExpert, kExpertData, kPipeline };

struct AicbPass {
  Duration compute;
  std::optional<TraceCall> call;
};

struct AicbRow {
  AicbPass forward;
  AicbPass input_gradient;
  AicbPass weight_gradient;
  Duration update;
};

class AicbReader {
 public:
  AicbReader(std::string_view text, const std::string& origin)
      : lines_(text, origin), trace_{.origin = origin, .format = "aicb", .rank = 0} {}

  RankTrace read(int gpus);

 private:
  void read_header();
  size_t read_setting(size_t at);
  void lay_out_groups(int gpus);
  AicbPass read_pass(size_t column, AicbGroup usual);
  Duration read_time(size_t column);
  void add(TraceOp op);
  void add_blocking(const AicbPass& pass);
  void add_pipeline_transfers(size_t row);
  void add_backward(size_t row);

  WordLines lines_;
  RankTrace trace_;
  std::string policy_;
  std::map<std::string, int> degrees_{{"modelparallelnpugroup", 1}, {"ep", 1}, {"pp", 1}, {"vpp", 1}, {"ga", 1}};
  Bytes pipeline_bytes_;
  std::set<size_t> checkpoints_;
  std::set<size_t> recomputations_;
  std::vector<AicbRow> rows_;
  double total_us_ = 0;
};

void AicbReader::read_header() {
  lines_.require_next("a SimAI/AICB header");
  policy_ = simplified(lines_.words().front());
  const std::set<std::string> policies{
      "micro",           "data",           "model", "hybridtransformer", "hybridtransformerfwdinbckwd",
      "hybriddatamodel", "hybridmodeldata"};
  if (!policies.contains(policy_)) {
    lines_.fail(quoted_excerpt(lines_.words().front()) +
                (policy_.starts_with("hybrid")
                     ? " is a SimAI policy that is not supported; use HYBRID_TRANSFORMER, DATA, MODEL or MICRO"
                     : " begins no PyTorch profiler trace (JSON), Chakra trace or SimAI/AICB workload"));
  }
  std::set<std::string> seen;
  for (size_t at = 1; at < lines_.words().size(); at = read_setting(at)) {
    if (!seen.insert(simplified(lines_.words()[at])).second)
      lines_.fail(quoted_excerpt(lines_.words()[at]) + " appears twice; keep one");
  }
}

// Returns where the next setting begins.
size_t AicbReader::read_setting(size_t at) {
  const std::string& written = lines_.words()[at];
  std::string key = simplified(written.substr(0, written.size() - (written.ends_with(':') ? 1 : 0)));
  if (key == "expertparallelnpugroup") key = "ep";
  if (degrees_.contains(key)) {
    degrees_[key] = lines_.integer(at + 1, written, 1, kMostTraceRanks);
  } else if (key == "allgpus") {
    trace_.world = lines_.integer(at + 1, written, 1, kMostTraceRanks);
  } else if (key == "mode") {
    trace_.warnings.push_back(
        {Warning::Code::kNoEffect, fmt::format("its mode {} changes nothing: every row is run as written",
                                               quoted_excerpt(lines_.word(at + 1, written)))});
  } else if (key == "ppcomm") {
    pipeline_bytes_ = Bytes(1) * lines_.number(at + 1, written, 0, 0x1p44);
  } else if (key == "checkpoints" || key == "checkpointinitiates") {
    for (int64_t left = lines_.integer(at + 1, written, 0, kMostAicbRows); left > 0; --left)
      (key == "checkpoints" ? checkpoints_ : recomputations_)
          .insert(lines_.integer(++at + 1, written, 0, kMostAicbRows));
  } else {
    lines_.fail(quoted_excerpt(written) +
                " is no key of the header; use model_parallel_NPU_group:, ep:, pp:, vpp:, ga:, all_gpus:, "
                "checkpoints:, checkpoint_initiates: and pp_comm:, each followed by a space and its value");
  }
  return at + 2;
}

// Ranks run through the tensor group first, then the data group, then the pipeline, as in Megatron.
void AicbReader::lay_out_groups(int gpus) {
  if (gpus > 0) trace_.world = gpus;
  if (trace_.world == 0) lines_.fail("it has no all_gpus:; say how many GPUs run it with --gpus (trace.gpus)");
  const int world = trace_.world;
  const int tp = policy_ == "model" ? world : degrees_["modelparallelnpugroup"];
  const int ep = degrees_["ep"];
  const int pp = degrees_["pp"];
  if (world % (int64_t{tp} * pp * ep) != 0) {
    lines_.fail(fmt::format("{} GPUs do not divide into tensor {} x expert {} x pipeline {}; use a multiple of {}",
                            world, tp, ep, pp, int64_t{tp} * pp * ep));
  }
  const int dp = world / tp / pp;
  const auto add_group = [&](const char* name, int size, int stride) {
    TraceGroup& group = trace_.groups.emplace_back(TraceGroup{name});
    for (int member = 0; member < size; ++member) group.ranks.push_back(member * stride);
  };
  add_group("tensor", tp, 1);
  add_group("data", dp, tp);
  add_group("expert", ep, tp);
  add_group("expert data", dp / ep, tp * ep);
  add_group("pipeline", pp, tp * dp);
  if (pp == 1) return;
  trace_.bubble_share = (pp - 1.0) / degrees_["ga"];
  trace_.warnings.push_back(
      {Warning::Code::kApproximated, fmt::format("the file describes one of {} pipeline stages; the bubble is not "
                                                 "simulated, but added as (pp - 1) / ga = {:.3g} "
                                                 "of that stage's passes, as in a 1F1B schedule",
                                                 pp, trace_.bubble_share)});
}

// A time of 1 stands for none.
Duration AicbReader::read_time(size_t column) {
  const double nanoseconds = lines_.number(column, "a time in ns", 0, kLongestAicbTime);
  return microseconds(nanoseconds == 1 ? 0 : nanoseconds / 1000);
}

AicbPass AicbReader::read_pass(size_t column, AicbGroup usual) {
  AicbPass pass{read_time(column)};
  const std::string name = simplified(lines_.word(column + 1, "a collective"));
  const Bytes size = Bytes(1) * lines_.number(column + 2, "a size in bytes", 0, 0x1p44);
  if (name == "none") return pass;
  constexpr std::array kOps{Op::kAllReduce, Op::kAllGather, Op::kReduceScatter,
                            Op::kAllToAll,  Op::kBroadcast, Op::kReduce};
  const std::array<std::pair<const char*, AicbGroup>, 3> suffixes{
      {{"", usual}, {"ep", kExpert}, {"dpep", kExpertData}}};
  for (const Op op : kOps) {
    for (const auto& [suffix, group] : suffixes) {
      if (name == simplified(name_of(op)) + suffix) pass.call = TraceCall{op, size, false, group};
    }
  }
  if (!pass.call) {
    lines_.fail(
        quoted_excerpt(lines_.words()[column + 1]) +
        ": use NONE, ALLREDUCE, ALLGATHER, REDUCESCATTER, ALLTOALL, BROADCAST or REDUCE, alone or with _EP or _DP_EP");
  }
  return pass;
}

void AicbReader::add(TraceOp op) {
  total_us_ += in_microseconds(op.time);
  if (trace_.ops.size() >= kMostTraceOps || total_us_ > kLongestTrace)
    lines_.fail(fmt::format("the rows make more than the limit of {} operations or ten days", kMostTraceOps));
  trace_.ops.push_back(std::move(op));
}

void AicbReader::add_blocking(const AicbPass& pass) {
  if (pass.compute > Duration() || !pass.call) add({.time = pass.compute});
  if (pass.call) add({.part = TracePart::kCommunication, .call = pass.call});
}

// The rows hold all micro-batches, and each of those passes one tensor on in each direction.
void AicbReader::add_pipeline_transfers(size_t row) {
  if (degrees_["pp"] == 1 || pipeline_bytes_ == Bytes()) return;
  const size_t batches = degrees_["ga"];
  for (size_t batch = row * batches / rows_.size(); batch < (row + 1) * batches / rows_.size(); ++batch)
    add_blocking({.call = TraceCall{Op::kSendRecv, pipeline_bytes_, false, kPipeline}});
}

void AicbReader::add_backward(size_t row) {
  const auto beyond_checkpoint = checkpoints_.upper_bound(row);
  if (recomputations_.contains(row) && beyond_checkpoint != checkpoints_.begin()) {
    for (size_t again = *std::prev(beyond_checkpoint); again < row; ++again) add_blocking(rows_[again].forward);
  }
  add_blocking(rows_[row].input_gradient);
  add({.time = rows_[row].weight_gradient.compute});
  const std::vector<int> gradient{static_cast<int>(trace_.ops.size()) - 1};
  if (rows_[row].weight_gradient.call) {
    add({TracePart::kGradientCommunication, {}, 1, gradient, rows_[row].weight_gradient.call});
    add({.time = rows_[row].update, .stream = 1});
  }
  add_pipeline_transfers(row);
}

RankTrace AicbReader::read(int gpus) {
  read_header();
  lay_out_groups(gpus);
  lines_.require_next("the number of rows");
  const int64_t count = lines_.integer(0, "the number of rows", 1, kMostAicbRows);
  while (lines_.next()) {
    if (lines_.words().size() != 12) lines_.fail(fmt::format("a row has 12 columns, not {}", lines_.words().size()));
    if (std::ssize(rows_) == count) lines_.fail(fmt::format("the file announces {} rows, but has more", count));
    rows_.push_back({read_pass(2, kTensor), read_pass(5, kTensor), read_pass(8, kData), read_time(11)});
  }
  if (std::ssize(rows_) < count)
    lines_.fail(fmt::format("the file announces {} rows, but has {}", count, rows_.size()));
  for (size_t row = 0; row < rows_.size(); ++row) {
    add_blocking(rows_[row].forward);
    add_pipeline_transfers(row);
  }
  for (size_t row = rows_.size(); row-- > 0;) add_backward(row);
  return std::move(trace_);
}

}  // namespace

RankTrace read_aicb(std::string_view text, const std::string& origin, int gpus) {
  return AicbReader(text, origin).read(gpus);
}

}  // namespace gradwire
