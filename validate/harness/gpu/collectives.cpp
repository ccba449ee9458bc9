#include "gpu/collectives.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "gpu/machine.h"
#include "gpu/rank.h"
#include "host/job.h"
#include "host/nccl_environment.h"
#include "host/nccl_log.h"
#include "host/pacing.h"

namespace probe {
namespace {

// Sets variables for as long as it lives.
class Override {
 public:
  explicit Override(Environment variables) : variables_(std::move(variables)), before_(process_environment()) {
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }
  Override(const Override&) = delete;
  ~Override() {
    for (const auto& [name, value] : variables_) {
      before_.count(name) != 0 ? setenv(name.c_str(), before_[name].c_str(), 1) : unsetenv(name.c_str());
    }
  }

 private:
  Environment variables_, before_;
};

class Sweep {
 public:
  Sweep(const Options& options, const Launch& launch, Report& report, const Fatal& fatal)
      : options_(options),
        launch_(launch),
        report_(report),
        fatal_(fatal),
        loopback_(options.loopback_ranks > 0),
        rendezvous_(launch, options.timeout_s),
        seat_(take_seat(rendezvous_, host_name(), options)),
        local_ranks_(seat_.local_ranks),
        all_ranks_(seat_.all_ranks),
        first_device_(loopback_ || local_ranks_ == 0 ? 0
                                                     : first_device(seat_.local_rank, local_ranks_, visible_gpus())),
        nccl_(NcclLibrary::open()) {}

  void run() {
    if (local_ranks_ > 0) check(cudaSetDevice(first_device_), "select a GPU");
    describe_job();
    connect();
    for (const Op op : options_.ops) {
      std::set<int64_t> done;  // rounding makes some small sizes alike
      for (const int64_t size : options_.sizes) {
        const Extent rounded = extent(op, options_.datatype, size, all_ranks_);
        if (done.insert(rounded.bytes).second) measure(op, rounded);
      }
    }
    if (!options_.pacing_bytes_per_s.empty() && paced_sockets() == 0) report_.warn("no socket was paced");
    together("disconnecting", [&](size_t i) { ranks_[i].disconnect(); });
    if (wrong_values_ > 0) {
      throw std::runtime_error("NCCL delivered " + std::to_string(wrong_values_) +
                               " wrong values; see wrong_values in " + options_.output);
    }
  }

 private:
  void together(const std::string& what, const std::function<void(size_t)>& work) const {
    run_together(rank_numbers_, what, options_.timeout_s, work, fatal_);
  }

  int device_of(int local_rank) const { return loopback_ ? 0 : first_device_ + local_rank; }

  void describe_job() {
    const int nodes = loopback_ ? all_ranks_ : seat_.nodes;
    report_.set({{"mode", loopback_ ? "loopback" : "cluster"}});
    if (loopback_) {
      report_.set({{"note", "Ranks share one GPU and use TCP on loopback. This says nothing of NVLink or RDMA."}});
    }
    if (launch_.rank == 0) report_.set(describe_machine());
    Json pacing = Json::array();
    for (const double rate : options_.pacing_bytes_per_s) pacing.emplace_back(rate * 8 / 1e9);
    report_.set({{"nccl", {{"version", nccl_.version()}, {"env", recordable(process_environment())}}},
                 {"ranks", all_ranks_},
                 {"nodes", nodes},
                 {"gpus_per_process", loopback_ ? 1 : local_ranks_},
                 {"datatype", options_.datatype.name},
                 {"pacing_Gbps", pacing},
                 {"iterations", options_.iterations},
                 {"warmup", options_.warmup},
                 {"repeats", options_.repeats}});

    Json placement = Json::array();
    for (int i = 0; i < local_ranks_; ++i) {
      const Json who = {{"rank", seat_.first_rank + i},
                        {"node", loopback_ ? i : seat_.node},
                        {"host", loopback_ ? "localhost" : host_name()},
                        {"device", device_of(i)}};
      placement.emplace_back(joined(who, describe_placement(device_of(i))));
    }
    const Json topology = gather_lists(rendezvous_, placement);
    report_.set({{"topology", topology}});
    if (!loopback_ && shares_a_gpu(topology)) {
      // NCCL lets ranks share a GPU only if it takes them for different hosts.
      if (std::getenv("NCCL_HOSTID") == nullptr) rendezvous_.abort(advice_on_shared_gpus(topology, local_ranks_));
      report_.set({{"mode", "time-sliced"}});
      report_.warn("several processes take turns on one GPU, so the times mean nothing; --loopback gives real ones");
    }
    warn_of_differences(nodes);
  }

  void warn_of_differences(int nodes) {
    const auto differs = [&](const std::string& key, const std::string& given, const std::string& real) {
      if (given != real) report_.warn("the scenario's " + key + " is " + given + ", and this job's is " + real);
    };
    differs("number of nodes", std::to_string(options_.scenario_nodes.value_or(nodes)), std::to_string(nodes));
    if (options_.gpus_per_node) {
      differs("collective.gpus_per_node", std::to_string(*options_.gpus_per_node), one_line(1.0 * all_ranks_ / nodes));
    }
    if (!options_.scenario_nccl_version.empty())
      differs("nccl.version", options_.scenario_nccl_version, nccl_.version());
    if (all_ranks_ == 1) report_.warn("one rank only copies memory: use --gpus, a launcher or --loopback");
  }

  // The variables that make rank 0 log its choices. Each call then writes a line, which loopback's latency hides
  // and NVLink's might not, so a cluster logs only on request.
  Environment open_log() {
    if (launch_.rank != 0 || (!loopback_ && options_.nccl_log.empty())) return {};
    const std::string path = options_.nccl_log.empty()
                                 ? "/proc/self/fd/" + std::to_string(memfd_create("nccl.log", MFD_CLOEXEC))
                                 : options_.nccl_log;
    if (!std::ofstream(path)) throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
    log_.emplace(path);
    return {{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "INIT,ENV,GRAPH,TUNING"}, {"NCCL_DEBUG_FILE", path}};
  }

  // NCCL refuses two ranks on one GPU unless it takes them for two hosts, and a copy of it has only one host id.
  NcclLibrary loopback_library(int rank) {
    Environment identity = rank == 0 ? open_log() : Environment{};
    identity["NCCL_HOSTID"] = "loopback-" + std::to_string(rank);
    const Override scoped(identity);
    const NcclLibrary library = rank == 0 ? nccl_ : nccl_.copy();
    library.settle_identity();
    return library;
  }

  void connect() {
    const Override logging(loopback_ ? Environment{} : open_log());
    const int64_t largest = *std::max_element(options_.sizes.begin(), options_.sizes.end());
    for (int i = 0; i < local_ranks_; ++i) {
      rank_numbers_.push_back(seat_.first_rank + i);
      ranks_.emplace_back(loopback_ ? loopback_library(i) : nccl_, device_of(i), rank_numbers_[i], all_ranks_,
                          options_.datatype, largest);
    }
    ncclUniqueId id{};
    if (launch_.rank == 0) nccl_.check(nccl_.ncclGetUniqueId(&id), "start");
    rendezvous_.gather("");  // names any process that could not get this far
    rendezvous_.broadcast(std::string(id.internal, sizeof id.internal)).copy(id.internal, sizeof id.internal);
    if (log_) log_->fresh_text();
    pace_new_sockets(options_.pacing_bytes_per_s);
    together("connecting", [&](size_t i) { ranks_[i].connect(id); });
    if (log_) describe_communicator(parse_setup_of_nccl(log_->fresh_text()));
  }

  void describe_communicator(const Json& setup) {
    report_.set({{"communicator", setup}});
    const std::optional<std::string> plugin = unused_plugin(process_environment(), setup.value("network", ""));
    if (!plugin) return;
    const std::string message =
        "NCCL used its own sockets, and not the plugin '" + *plugin + "'; its log (--nccl-log) says why";
    // On a cluster the fall-back may be the very fault that is sought. On loopback the plugin is what is measured.
    if (loopback_) fatal_(message + ". To measure those sockets, set NCCL_NET=Socket");
    report_.warn(message);
  }

  void measure(Op op, const Extent& size) {
    const std::string what = name(op) + " of " + std::to_string(size.bytes) + " bytes";
    std::vector<RankResult> results(local_ranks_);
    if (options_.warmup > 0) together(what, [&](size_t i) { ranks_[i].time(op, size, options_.warmup); });
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      together(what, [&](size_t i) { results[i].seconds.push_back(ranks_[i].time(op, size, options_.iterations)); });
    }

    together(what, [&](size_t i) { ranks_[i].prepare_check(op, size); });
    if (log_) log_->fresh_text();
    together(what, [&](size_t i) { ranks_[i].call_once(op, size); });
    const Json choice = log_ ? parse_choice_of_nccl(log_->fresh_text()) : Json::object();
    together(what, [&](size_t i) { results[i].wrong_values = ranks_[i].wrong_values(op, size); });

    const std::vector<RankResult> all = gather_results(rendezvous_, results);
    for (const RankResult& result : all) wrong_values_ += result.wrong_values;
    if (launch_.rank == 0) report_.add("collectives", joined(summarise(op, size, all), choice));
  }

  const Options& options_;
  const Launch& launch_;
  Report& report_;
  const Fatal& fatal_;
  bool loopback_;
  Rendezvous rendezvous_;
  Seat seat_;
  int local_ranks_, all_ranks_;
  int first_device_;
  NcclLibrary nccl_;
  std::optional<NcclLog> log_;
  std::vector<int> rank_numbers_;
  std::vector<Rank> ranks_;
  int64_t wrong_values_ = 0;
};

}  // namespace

void measure_collectives(const Options& options, const Launch& launch, Report& report, const Fatal& fatal) {
  Sweep(options, launch, report, fatal).run();
}

}  // namespace probe
