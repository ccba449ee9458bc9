#include "gpu/kernel_suites.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

#include "gpu/gemm.h"
#include "gpu/machine.h"
#include "gpu/timer.h"

namespace probe {
namespace {

using Clock = std::chrono::steady_clock;
double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kGiB = 1 << 30;

int64_t pool_bytes(bool quick) {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the free memory");
  return std::min<int64_t>(quick ? 64 * kMiB : 2 * kGiB, free / 5 / kMiB * kMiB);
}

template <class Sample>
Timing repeated(int times, const Sample& sample) {
  sample();
  std::vector<double> seconds(times);
  std::generate(seconds.begin(), seconds.end(), sample);
  return Timing::of(seconds);
}

Json shape_json(const GemmShape& shape) {
  return {{"dtype", name(shape.dtype)}, {"pass", name(shape.pass)}, {"m", shape.m}, {"n", shape.n}, {"k", shape.k},
          {"batch", shape.batch}};
}

class Suites {
 public:
  Suites(const Options& options, Report& report)
      : report_(report), quick_(options.quick), point_s_(quick_ ? 1e-3 : options.point_s), pools_(pool_bytes(quick_)) {}

  // One large GEMM from idle onwards: how far and how soon the power limit lowers the clock.
  void throttle() {
    const int64_t side = quick_ ? 512 : 8192;
    const GemmShape shape = {"", Dtype::kBf16, Pass::kForward, side, side, side};
    pools_.fill(shape.dtype, stream());
    const Gemm gemm(shape, blas_, pools_, stream());
    if (!can_run(gemm, shape)) return;
    const Replay replay([&](int call) { gemm.launch(call); }, stream());
    std::this_thread::sleep_for(std::chrono::duration<double>(5 * point_s_));
    const auto start = Clock::now();
    for (double elapsed = 0; elapsed < 25 * point_s_;) {
      const double seconds = replay.sample(std::clamp(elapsed / 2, point_s_ / 40, 2 * point_s_));
      elapsed = seconds_since(start);
      const Json timing = {
          {"elapsed_s", elapsed}, {"time_us", seconds * 1e6}, {"TFLOPs", shape.flops() / seconds / 1e12}};
      report_.add("throttle", joined(joined(shape_json(shape), timing), read_sensors()));
    }
  }

  void gemm() {
    std::optional<Dtype> filled;
    for (const GemmShape& shape : quick_ ? quick_gemms() : training_gemms()) {
      if (filled != shape.dtype) pools_.fill(shape.dtype, stream());
      filled = shape.dtype;
      const Gemm gemm(shape, blas_, pools_, stream());
      if (!can_run(gemm, shape)) continue;
      gemm.verify();
      const Timing timing = Replay([&](int call) { gemm.launch(call); }, stream()).sustained(point_s_);
      Json record = joined(joined({{"group", shape.group}}, shape_json(shape)), timing.json());
      record["TFLOPs"] = shape.flops() / timing.median_s / 1e12;
      report_.add("gemm", joined(record, read_sensors()));
    }
  }

  void memory() {
    struct Kind {
      const char* name;
      MemoryKernel kernel;
      Dtype dtype;
      int passes;  // tensors read plus tensors written
    };
    for (const Kind& kind : {Kind{"copy", MemoryKernel::kCopy, Dtype::kBf16, 2},
                             {"add", MemoryKernel::kAdd, Dtype::kBf16, 3},
                             {"gelu", MemoryKernel::kGelu, Dtype::kBf16, 2},
                             {"rms_norm", MemoryKernel::kRmsNorm, Dtype::kBf16, 2},
                             {"adam", MemoryKernel::kAdam, Dtype::kFp32, 7}}) {
      pools_.fill(kind.dtype, stream());
      for (const int64_t bytes : sizes(64 * kKiB, 2)) {
        const auto work = [&](int call) {
          const auto slice = [&](int pool) { return pools_.slice(pool, bytes, call); };
          launch_memory_kernel(kind.kernel, {slice(0), slice(1), slice(2), slice(3)}, bytes, stream());
        };
        const Json label = {
            {"kernel", kind.name}, {"dtype", name(kind.dtype)}, {"elements", bytes / input_bytes(kind.dtype)}};
        add_bandwidth("memory", label, bytes * kind.passes, Replay(work, stream()).sustained(point_s_ / 4));
      }
    }
  }

  void transfer() {
    const std::vector<int64_t> all_sizes = sizes(4 * kKiB, 4);
    const PinnedMemory source = pinned_memory(all_sizes.back());
    const PinnedMemory sink = pinned_memory(all_sizes.back());
    std::memset(source.get(), 0x5a, all_sizes.back());
    pools_.fill(Dtype::kBf16, stream());
    const Event joint = new_event();
    for (const int64_t bytes : all_sizes) {
      const int calls = static_cast<int>(std::clamp<int64_t>(256 * kMiB / bytes, 2, 50));
      const auto copy = [&](void* to, const void* from, cudaStream_t on) {
        check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, on), "copy memory");
      };
      const auto gpu = [&](int pool, int call) { return pools_.slice(pool, bytes, call); };
      const auto both = [&](int call) {
        copy(gpu(1, call), source.get(), stream());
        copy(sink.get(), gpu(0, call), side_stream_.get());
        if (call + 1 < calls) return;
        check(cudaEventRecord(joint.get(), side_stream_.get()), "join two streams");
        check(cudaStreamWaitEvent(stream(), joint.get()), "join two streams");
      };
      const auto measure = [&](const char* path, int passes, const Work& work) {
        const Timing timing = repeated(5, [&] { return seconds_per_call(work, calls, stream()); });
        add_bandwidth("transfer", {{"path", path}, {"bytes", bytes}}, bytes * passes, timing);
      };
      measure("device_to_device", 2, [&](int call) { copy(gpu(1, call), gpu(0, call), stream()); });
      measure("host_to_device", 1, [&](int call) { copy(gpu(1, call), source.get(), stream()); });
      measure("device_to_host", 1, [&](int call) { copy(sink.get(), gpu(0, call), stream()); });
      measure("both_ways", 2, both);
    }
  }

  void launch() {
    const int calls = quick_ ? 10 : 500;  // fewer than the driver's queue holds
    const Work empty = [&](int) { launch_empty(stream()); };
    const auto host_seconds = [&](bool wait) {
      const auto start = Clock::now();
      for (int i = 0; i < calls; ++i) {
        empty(i);
        if (wait) finish(stream());
      }
      const double seconds = seconds_since(start) / calls;
      finish(stream());
      return seconds;
    };
    const auto add = [&](const char* kind, const Timing& timing) {
      report_.add("launch", joined({{"kind", kind}}, timing.json()));
    };
    add("enqueue", repeated(21, [&] { return host_seconds(false); }));
    add("round_trip", repeated(21, [&] { return host_seconds(true); }));
    add("stream", repeated(21, [&] { return seconds_per_call(empty, calls, stream()); }));
    add("graph", Replay(empty, stream()).sustained(point_s_));
  }

  // What each direction of a tree's thread block moves, alone and beside the other.
  void blocks() {
    const int64_t bytes = pools_.bytes_each() / (16 * kMiB) * 32 * kKiB;
    for (int buffers = 1; buffers <= SplitBlocks::kMaxBuffers; ++buffers) {
      const auto rate = [&](bool reduces, bool broadcasts) {
        const SplitBlocks split{16, buffers, bytes, reduces, broadcasts};
        const Work work = [&](int call) {
          launch_split_blocks(split, pools_.slice(3, split.scratch_bytes(), call), stream());
        };
        return split.bytes / repeated(5, [&] { return seconds_per_call(work, 4, stream()); }).median_s / 1e9;
      };
      report_.add("blocks", {{"buffers", buffers},
                             {"reduce_GBps", rate(true, false)},
                             {"broadcast_GBps", rate(false, true)},
                             {"both_GBps", rate(true, true)}});
    }
  }

  void overlap() {
    const auto forward = [](int64_t m, int64_t n, int64_t k) {
      return GemmShape{"", Dtype::kBf16, Pass::kForward, m, n, k};
    };
    pools_.fill(Dtype::kBf16, stream());
    for (const GemmShape& shape : quick_ ? std::vector{forward(512, 512, 512)}
                                         : std::vector{forward(8192, 8192, 8192), forward(8192, 14336, 4096),
                                                       forward(2048, 6144, 12288), forward(4096, 4096, 4096)}) {
      const Gemm gemm(shape, blas_, pools_, stream());
      if (!can_run(gemm, shape)) continue;
      const Replay replay([&](int call) { gemm.launch(call); }, stream());
      replay.sample(2 * point_s_);
      const double alone_s = replay.sustained(point_s_).median_s;
      for (const bool copying : {false, true}) {
        for (const int sms : quick_ ? std::vector{2} : std::vector{1, 2, 4, 8, 12, 16, 24, 32}) {
          add_overlap(shape, replay, alone_s, sms, copying);
        }
      }
    }
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }

  std::vector<int64_t> sizes(int64_t first, int factor) const {
    std::vector<int64_t> all;
    const int64_t last = std::min(quick_ ? 256 * kKiB : kGiB, pools_.bytes_each());
    for (int64_t bytes = first; bytes <= last; bytes *= factor) all.push_back(bytes);
    return all;
  }

  bool can_run(const Gemm& gemm, const GemmShape& shape) {
    if (!gemm.runnable()) report_.warn("skipped " + describe(shape) + ": this GPU lacks the type or the memory");
    return gemm.runnable();
  }

  void add_bandwidth(const char* section, Json record, int64_t moved_bytes, const Timing& timing) {
    record["moved_bytes"] = moved_bytes;
    report_.add(section, joined(joined(record, timing.json()), {{"GBps", moved_bytes / timing.median_s / 1e9}}));
  }

  void add_overlap(const GemmShape& shape, const Replay& replay, double alone_s, int sms, bool copying) {
    const double limit_s = 1 + 20 * point_s_;
    const PinnedMemory shared = pinned_memory(sizeof(HoldSignals));
    auto* signals = new (shared.get()) HoldSignals{};
    const auto all_held = [&] { return std::count(signals->holding, signals->holding + sms, 1) == sms; };
    const int64_t bytes_per_sm = copying ? pools_.bytes_each() / sms / kMiB * kMiB : 0;
    hold_sms(sms, signals, pools_.slice(3, 1, 0), bytes_per_sm, limit_s, side_stream_.get());
    for (const auto start = Clock::now(); !all_held() && seconds_since(start) < limit_s;) std::this_thread::yield();
    const Timing timing = replay.sustained(point_s_);
    const Json sensors = read_sensors();
    const bool concurrent = all_held();
    signals->release = 1;
    finish(side_stream_.get());
    if (!concurrent) {
      report_.warn("skipped " + describe(shape) + " beside " + std::to_string(sms) + " held SMs: they ran in turn");
      return;
    }
    const Json beside = {{"held_sms", sms},
                         {"holder", copying ? "copy" : "idle"},
                         {"alone_us", alone_s * 1e6},
                         {"slowdown", timing.median_s / alone_s}};
    report_.add("overlap", joined(joined(shape_json(shape), beside), joined(timing.json(), sensors)));
  }

  Report& report_;
  bool quick_;
  double point_s_;
  Pools pools_;
  Blas blas_;
  Stream stream_ = new_stream();
  Stream side_stream_ = new_stream();
};

}  // namespace

void measure_kernels(const Options& options, Report& report) {
  report.set(joined({{"mode", "kernels"}}, describe_machine()));
  report.set({{"cublas", cublasLtGetVersion()}, {"quick", options.quick}, {"point_time_s", options.point_s}});
  const std::map<std::string, void (Suites::*)()> by_name = {
      {"throttle", &Suites::throttle}, {"gemm", &Suites::gemm},     {"memory", &Suites::memory},
      {"transfer", &Suites::transfer}, {"launch", &Suites::launch}, {"overlap", &Suites::overlap},
      {"blocks", &Suites::blocks}};
  Suites suites(options, report);
  for (const std::string& name : options.suites) (suites.*by_name.at(name))();
}

}  // namespace probe
