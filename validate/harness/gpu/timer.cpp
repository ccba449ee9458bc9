#include "gpu/timer.h"

#include <algorithm>
#include <cmath>

namespace probe {

double seconds_per_call(const Work& work, int calls, cudaStream_t stream) {
  const Event start = new_event();
  const Event stop = new_event();
  check(cudaEventRecord(start.get(), stream), "record an event");
  for (int i = 0; i < calls; ++i) work(i);
  check(cudaEventRecord(stop.get(), stream), "record an event");
  finish(stream);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "read a timer");
  return milliseconds * 1e-3 / calls;
}

Replay::Replay(const Work& work, cudaStream_t stream) : stream_(stream) {
  constexpr double kGraphSeconds = 2e-3;  // long enough to hide the gap between two replays
  constexpr double kMaxCalls = 256;
  seconds_per_call(work, 1, stream);  // loads the kernel
  calls_ = static_cast<int>(std::min(std::ceil(kGraphSeconds / seconds_per_call(work, 2, stream)), kMaxCalls));

  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capture a graph");
  for (int i = 0; i < calls_; ++i) work(i);
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream, &captured), "capture a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> source(captured);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, captured, 0), "build a graph");
  graph_.reset(graph);

  graph_s_ = kGraphSeconds;
  sample(0);  // uploads the graph
  graph_s_ = sample(0) * calls_;
}

double Replay::sample(double duration_s) const {
  const int replays = std::max(1, static_cast<int>(duration_s / graph_s_));
  const auto replay = [&](int) { check(cudaGraphLaunch(graph_.get(), stream_), "launch a graph"); };
  return seconds_per_call(replay, replays, stream_) / calls_;
}

Timing Replay::sustained(double duration_s) const {
  constexpr int kSamples = 5;
  sample(duration_s / 2);
  std::vector<double> seconds(kSamples);
  for (double& each : seconds) each = sample(duration_s / 2 / kSamples);
  return Timing::of(seconds);
}

}  // namespace probe
