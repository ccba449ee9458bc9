// What is measured: sizes, values, shapes and NCCL's account of itself.

#include <cmath>
#include <cstring>
#include <set>

#include "host/collective.h"
#include "host/gemm_shapes.h"
#include "host/nccl_log.h"
#include "tests/support.h"

namespace probe {
namespace {

using Buffer = std::vector<int64_t>;

TEST(Extent, FollowsTheSizeColumnOfNcclTests) {
  // 1000 B over 3 ranks is 333 B each, which rounds down to 320 B, or 80 floats.
  const Extent gather = extent(Op::kAllGather, kFloat, 1000, 3);
  EXPECT_EQ(gather.count, 80);
  EXPECT_EQ(gather.bytes, 3 * 320);
  EXPECT_EQ(extent(Op::kAllToAll, kFloat, 8, 2).bytes, 0);
  EXPECT_EQ(extent(Op::kAllReduce, kFloat, 1001, 3).bytes, 1000);
  EXPECT_EQ(extent(Op::kReduceScatter, kFloat, 1LL << 35, 2).count, 1LL << 32);
  EXPECT_EQ(extent(Op::kAllGather, parse_datatype("half", ""), 1000, 3).count, 160);
  EXPECT_EQ(bus_factor(Op::kAllReduce, 8), 2 * 7.0 / 8);
  EXPECT_EQ(bus_factor(Op::kAllToAll, 8), 7.0 / 8);
  EXPECT_EQ(bus_factor(Op::kSendRecv, 8), 1);
}

// The collectives, done the plain way on whole buffers.
Buffer received(Op op, int rank, const std::vector<Buffer>& sent) {
  const auto share = [&](const Buffer& whole) {
    const size_t size = whole.size() / sent.size();
    return Buffer(whole.begin() + rank * size, whole.begin() + (rank + 1) * size);
  };
  if (op == Op::kBroadcast) return sent[kRoot];
  if (op == Op::kSendRecv) return rank == 0 ? sent.back() : sent[rank - 1];
  Buffer sum(sent[0].size());
  Buffer chained;
  for (const Buffer& buffer : sent) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += buffer[i];
    const Buffer part = op == Op::kAllToAll ? share(buffer) : buffer;
    chained.insert(chained.end(), part.begin(), part.end());
  }
  if (op == Op::kAllGather || op == Op::kAllToAll) return chained;
  return op == Op::kReduceScatter ? share(sum) : sum;
}

void expect_right_values(Op op, const Datatype& datatype, int ranks) {
  const Extent size = extent(op, datatype, 1000, ranks);
  std::vector<Buffer> sent(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const Call call = {op, datatype, rank, ranks, size.count};
    for (int64_t i = 0; i < size.send_elements; ++i) sent[rank].push_back(call.sent(rank, i));
  }
  EXPECT_EQ(std::set<Buffer>(sent.begin(), sent.end()).size(), ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const Call call = {op, datatype, rank, ranks, size.count};
    Buffer expected;
    for (int64_t i = 0; i < size.receive_elements; ++i) expected.push_back(call.expected(i));
    EXPECT_EQ(expected, received(op, rank, sent)) << name(op) << ", rank " << rank << " of " << ranks;
    EXPECT_LE(*std::max_element(expected.begin(), expected.end()), datatype.exact_up_to());
  }
}

TEST(Values, AreThoseOfThePlainCollectives) {
  for (size_t op = 0; op < op_names().size(); ++op) {
    for (const int ranks : {1, 2, 3, 8}) expect_right_values(static_cast<Op>(op), kFloat, ranks);
    for (const Datatype& datatype : datatypes()) expect_right_values(static_cast<Op>(op), datatype, 6);
  }
}

TEST(Values, SumExactlyInANarrowTypeAndHoldATermOfEveryRank) {
  constexpr int kRanks = 100;
  const Call call = {Op::kAllReduce, parse_datatype("f8e5m2", ""), 0, kRanks, kRanks};
  std::set<int> senders;
  for (int index = 0; index < call.count; ++index) {
    EXPECT_GT(call.expected(index), 0);
    EXPECT_LE(call.expected(index), 8);  // 9 needs a third bit of mantissa
    for (int sender = 0; sender < kRanks; ++sender) {
      if (call.sent(sender, index) > 0) senders.insert(sender);
    }
  }
  EXPECT_EQ(senders.size(), kRanks);
}

template <class Number>
uint64_t bits_in_memory(Number number) {
  uint64_t bits = 0;
  std::memcpy(&bits, &number, sizeof number);
  return bits;
}

TEST(Datatypes, EncodeWholeNumbersAsTheProcessorDoes) {
  for (const int whole : {0, 1, 2, 3, 127, 1000, (1 << 24) - 1, 1 << 24}) {
    EXPECT_EQ(kFloat.bits_of(whole), bits_in_memory(static_cast<float>(whole)));
    EXPECT_EQ(parse_datatype("double", "").bits_of(whole), bits_in_memory(static_cast<double>(whole)));
    EXPECT_EQ(parse_datatype("int32", "").bits_of(whole), whole);
  }
}

TEST(Datatypes, NarrowFloatsHoldEveryWholeNumberThatIsSent) {
  struct Format {
    const char* name;
    int mantissa_bits, bias;
  };
  for (const Format format : {Format{"half", 10, 15}, {"bfloat16", 7, 127}, {"f8e4m3", 3, 7}, {"f8e5m2", 2, 15}}) {
    const Datatype datatype = parse_datatype(format.name, "");
    const int one = 1 << format.mantissa_bits;
    EXPECT_EQ(datatype.exact_up_to(), 2 * one);
    for (int whole = 1; whole <= 2 * one; ++whole) {
      const int bits = static_cast<int>(datatype.bits_of(whole));
      const int exponent = bits / one - format.bias;
      EXPECT_EQ(std::ldexp(1 + 1.0 * (bits % one) / one, exponent), whole) << format.name;
    }
  }
}

TEST(GemmShapes, HoldAllThreePassesOfALayerOnce) {
  // Llama 3 8B's down projection, 14336 to 4096, on 8192 tokens.
  const auto count = [shapes = training_gemms()](Pass pass, int64_t m, int64_t n, int64_t k) {
    return std::count_if(shapes.begin(), shapes.end(), [&](const GemmShape& s) {
      return s.dtype == Dtype::kBf16 && s.pass == pass && s.m == m && s.n == n && s.k == k;
    });
  };
  EXPECT_EQ(count(Pass::kForward, 8192, 4096, 14336), 1);
  EXPECT_EQ(count(Pass::kDgrad, 8192, 14336, 4096), 1);
  EXPECT_EQ(count(Pass::kWgrad, 4096, 14336, 8192), 1);
  EXPECT_EQ(count(Pass::kForward, 4096, 4096, 4096), 1);  // asked for by several groups
}

TEST(NcclLog, GivesTheLastChoiceInEitherFormat) {
  const auto choice = [](const std::string& log) { return parse_choice_of_nccl(log).dump(); };
  const std::string old_line = "h:1:2 [0] NCCL INFO 1024 Bytes -> Algo 0 proto 1 time 12.5\n";
  const std::string new_line =
      "h:1:2 [0] NCCL INFO AllReduce: 4194304 Bytes -> Algo RING proto SIMPLE channel{Lo..Hi}={2..5}\n";
  EXPECT_EQ(choice(old_line), R"({"algorithm":"Tree","protocol":"LL128"})");
  EXPECT_EQ(choice(old_line + new_line), R"({"algorithm":"Ring","protocol":"Simple","channels":4})");
  EXPECT_EQ(choice("h:1:2 [0] NCCL INFO Connected all rings\n"), "{}");
}

TEST(NcclLog, GivesTheNetworkAndTheTunersInputs) {
  const Json setup = parse_setup_of_nccl(
      "h:1:2 [0] NCCL INFO Using network AWS Libfabric\n"
      "h:1:2 [0] NCCL INFO Pattern 4, crossNic 0, nChannels 1, bw 2.400000/1.200000, type LOC/PHB, sameChannels 1\n"
      "h:1:2 [0] NCCL INFO 2 coll channels, 2 collnet channels, 0 nvls channels, 4 p2p channels, 1 p2p channels per "
      "peer\n");
  EXPECT_EQ(setup.at("network"), "AWS Libfabric");
  EXPECT_EQ(setup.at("channels"), 2);
  EXPECT_EQ(setup.at("p2p_channels"), 4);
  EXPECT_EQ(setup.at("graphs").at(0).at("inter_GBps"), 1.2);
}

TEST(NcclLog, FollowsAGrowingFileByWholeLines) {
  const Scratch scratch;
  std::ofstream file(scratch.path("log"));
  NcclLog log(scratch.path("log"));
  EXPECT_EQ(log.fresh_text(), "");
  file << "one\ntw" << std::flush;
  EXPECT_EQ(log.fresh_text(), "one\n");
  file << "o\n" << std::flush;
  EXPECT_EQ(log.fresh_text(), "two\n");
}

}  // namespace
}  // namespace probe
