#include "validate/causes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "models/collective.h"
#include "models/transport/transports.h"
#include "scenario/catalog.h"
#include "sim/error.h"
#include "validate/score.h"

namespace gradwire {
namespace {

// A candidate's cost is minus the logarithm of its likelihood times its prior. These set the likelihood.
constexpr double kModelOffset = 0.06;      // How far the simulator may be from a whole healthy curve.
constexpr double kIndependentPoints = 12;  // What all the sizes together are worth.
constexpr double kFinestMisfit = 0.001;
constexpr double kTooFast = 2;  // Nothing outruns its link, so a point that is faster than a candidate counts double.
constexpr double kProof = 12;   // For what NCCL's own lines, or the probe's, say.
constexpr double kHint = 3;
constexpr double kHopelessGap = 0.5;  // In the logarithm of the peak bandwidth.
constexpr double kHopelessMisfit = 1;
constexpr size_t kCauseSizesPerBand = 8;

// One way for a cause to happen.
struct FaultCandidate {
  std::string cause;
  // Each takes the severity. `changes` is JSON text to merge into the scenario.
  std::function<std::string(double)> changes;
  std::function<std::string(double)> description;
  Range severity{1, 1};  // If it is a range, the speed rises with it.
};

struct Trial {
  Json changes;
  std::string description;
  double misfit = INFINITY;  // Mean error of the logarithms.
  double cost = INFINITY;
};

const char* how_to_confirm(const std::string& cause) {
  static const std::map<std::string, const char*> kAdvice{
      {"sockets",
       "run with NCCL_DEBUG=INFO and look for \"Using network Socket\"; check the RDMA devices and the net plugin"},
      {"gpudirect-off",
       "run with NCCL_DEBUG=INFO and look for GDRDMA after \"via NET\"; check nvidia-peermem and NCCL_NET_GDR_LEVEL"},
      {"fewer-nics", "count the active ports on every host (ibstat), and check NCCL_IB_HCA"},
      {"slow-link",
       "run pairs of hosts (gradwire diagnose --plan), then read the suspect's port rates and error counters"},
      {"pcie-downgrade", "compare LnkSta with LnkCap in lspci -vv, for each GPU and NIC"},
      {"oversubscription", "run on nodes under one leaf switch: they should reach the full rate"},
      {"hash-collisions", "repeat the run, which should vary, and raise NCCL_IB_QPS_PER_CONNECTION"},
      {"slow-nvlink", "read nvidia-smi nvlink --status on every host"},
      {"p2p-off",
       "run with NCCL_DEBUG=INFO and look for \"via SHM\"; check NCCL_P2P_DISABLE and nvidia-smi topo -p2p r"},
      {"other-algorithm",
       "look for NCCL_ALGO and NCCL_PROTO in the job's environment and /etc/nccl.conf, or a tuner plugin; if that is "
       "intended, repeat it here with --env"},
      {"nvls-off", "run with NCCL_DEBUG=INFO and look for NVLS multicast support; check the fabric manager"}};
  return kAdvice.at(cause);
}

class CandidateList {
 public:
  CandidateList(const ClusterSpec& spec, const MeasuredRun& largest) : spec_(spec), node_(spec.groups.front().node) {
    if (largest.nodes > 1) add_network_faults();
    if (largest.nodes > 1 && !is_kernel_tcp(spec.transport)) add_host_paths();
    if (largest.nodes > spec.fabric.nodes_per_leaf) add_fabric_faults();
    // Trees treat their root, node 0, unlike the others.
    for (const int node : std::set{0, largest.nodes > 2 ? largest.nodes / 2 : 0})
      add_faults_of(node, largest.nodes > 1);
    add_pcie_faults();
    if (largest.gpus_per_node() > 1) add_node_faults();
    if (!(*largest.measured.scenario)["nccl"]["env"].contains("NCCL_ALGO")) add_forced_methods(largest.log.op);
  }

  std::vector<FaultCandidate> list;

 private:
  void fixed(const char* cause, const std::string& changes, const std::string& description) {
    list.push_back({cause, [=](double) { return changes; }, [=](double) { return description; }});
  }

  // `changes` holds a "$" for the severity, and `description` a format for it in percent.
  void graded(const char* cause, const std::string& changes, const std::string& description, Range severity) {
    list.push_back(
        {cause,
         [=](double value) { return std::string(changes).replace(changes.find('$'), 1, fmt::format("{:.4g}", value)); },
         [=](double value) { return fmt::format(fmt::runtime(description), 100 * value); }, severity});
  }

  static std::string faults(const std::string& entries) { return R"({"cluster": {"faults": [)" + entries + "]}}"; }

  // Hosts differ widely in how fast and how promptly their kernels handle TCP.
  void add_sockets(int nics, double delay) {
    const auto changes = [=](double speed) {
      Json cluster{{"transport", "socket"}, {"aggregation", "none"}, {"node", {{"nics", nics}}}};
      for (const auto& [name, constant] : default_constants().table()) {
        if (!name.starts_with("socket.") || constant.status != "fitted") continue;
        if (constant.unit == "GB/s") cluster["constants"][name] = constant.value * speed;
        if (constant.unit == "us") cluster["constants"][name] = constant.value * delay;
      }
      return Json{{"cluster", cluster}}.dump();
    };
    const std::string description = fmt::format("NCCL fell back to TCP sockets, on {} interface(s)", nics);
    list.push_back({"sockets", changes, [=](double) { return std::string(description); }, {0.3, 3}});
  }

  void add_host_paths() {
    for (const int nics : std::set{1, node_.nics}) {
      for (const double delay : {0.5, 1.0, 2.0}) add_sockets(nics, delay);
    }
    const std::string off = R"({"nccl": {"env": {"NCCL_NET_GDR_LEVEL": "LOC"}})";
    fixed("gpudirect-off", off + "}", "GPUDirect RDMA is off, so data passes through host memory");
    graded("gpudirect-off", off + R"(, "cluster": {"constants": {"pcie.root_port_efficiency": $}}})",
           "GPUDirect RDMA is off, and the path through host memory reaches {:.0f}% of PCIe's rate", {0.15, 0.85});
  }

  void add_network_faults() {
    for (const int left : std::set{1, node_.nics / 4, node_.nics / 2, node_.nics - 2, node_.nics - 1}) {
      if (left < 1 || left >= node_.nics) continue;
      fixed("fewer-nics", fmt::format(R"({{"cluster": {{"node": {{"nics": {}}}}}}})", left),
            fmt::format("every node uses {} of its {} NICs", left, node_.nics));
      std::string dead;
      for (int nic = 0; nic < node_.nics - left; ++nic)
        dead += fmt::format(R"({}{{"kind": "dead-nic", "node": 0, "nic": {}}})", dead.empty() ? "" : ",", nic);
      fixed("fewer-nics", faults(dead), fmt::format("one node uses {} of its {} NICs", left, node_.nics));
    }
  }

  void add_fabric_faults() {
    list.push_back(
        {"oversubscription",
         [](double share) {
           return fmt::format(R"({{"cluster": {{"fabric": {{"oversubscription": {:.4g}}}}}}})", 1 / share);
         },
         [](double share) { return fmt::format("the leaves' uplinks are oversubscribed {:.1f} to 1", 1 / share); },
         {1 / (16 * spec_.fabric.oversubscription), 1 / spec_.fabric.oversubscription}});
    for (int seed = 0; seed < 6; ++seed) {
      fixed("hash-collisions", fmt::format(R"({{"seed": {}, "cluster": {{"fabric": {{"routing": "ecmp"}}}}}})", seed),
            "ECMP hashes several flows onto one uplink");
    }
  }

  void add_faults_of(int node, bool uses_nics) {
    if (uses_nics) {
      graded("slow-link", faults(fmt::format(R"({{"kind": "slow-nic", "node": {}, "factor": $}})", node)),
             "one NIC or its cable runs at {:.0f}% of its rate", {0.05, 0.95});
    }
    // A link trains to half, a quarter or an eighth of its lanes or speed.
    for (const int part : {2, 4, 8}) {
      fixed("pcie-downgrade",
            faults(fmt::format(R"({{"kind": "slow-pcie", "rank": {}, "factor": {}}})", node * node_.gpus, 1.0 / part)),
            fmt::format("one GPU's PCIe link runs at 1/{} of its rate", part));
    }
  }

  void add_pcie_faults() {
    for (const int halvings : {1, 2}) {
      if (node_.pcie_gen - halvings < 3) continue;
      fixed("pcie-downgrade",
            fmt::format(R"({{"cluster": {{"node": {{"pcie_gen": {}}}}}}})", node_.pcie_gen - halvings),
            fmt::format("every PCIe link runs at generation {}, not {}", node_.pcie_gen - halvings, node_.pcie_gen));
    }
  }

  void add_forced_methods(const std::string& op) {
    for (const std::string algorithm : {"Ring", "Tree"}) {
      if (algorithm == "Tree" && op != "all_reduce") continue;
      const std::string forced = R"({"nccl": {"env": {"NCCL_ALGO": ")" + algorithm;
      fixed("other-algorithm", forced + R"("}}})", "NCCL ran " + algorithm + " at every size");
      fixed("other-algorithm", forced + R"(", "NCCL_PROTO": "Simple"}}})",
            "NCCL ran " + algorithm + " with the Simple protocol at every size");
    }
  }

  void add_node_faults() {
    fixed("p2p-off", R"({"nccl": {"env": {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0"}}})",
          "the GPUs of a node talk through host memory");
    if (node_.interconnect == Interconnect::kPcie) return;
    graded("slow-nvlink", faults(R"({"kind": "slow-nvlink", "rank": 0, "factor": $})"),
           "one GPU's NVLinks run at {:.0f}% of their rate", {0.05, 0.95});
    if (node_.gpu.sm_version >= 90)
      fixed("nvls-off", R"({"nccl": {"env": {"NCCL_NVLS_ENABLE": "0"}}})", "NVLink SHARP (NVLS) is not in use");
  }

  const ClusterSpec& spec_;
  const NodeSpec& node_;
};

// Faults that the cluster is known to have stay.
Json trial_changes(const FaultCandidate& candidate, double severity, const Case& measured) {
  Json changes = parse_json(candidate.changes(severity), candidate.cause);
  if (changes.contains("cluster") && changes["cluster"].contains("faults")) {
    for (const Json& known : (*measured.scenario)["cluster"].value("faults", Json::array()))
      changes["cluster"]["faults"].push_back(known);
  }
  return changes;
}

struct Residual {
  double value;  // log(measured / predicted).
  double weight;
};

std::vector<Residual> residuals_with(const std::vector<Case>& cases, const Json& changes) {
  std::vector<Residual> residuals;
  for (const Case& one : cases) {
    const Prediction prediction = predict(one, changes);
    for (size_t i = 0; i < one.times.size(); ++i)
      residuals.push_back(
          {std::log(one.times[i] / prediction.times[i]), 1 / kSizeBands.at(band_of(one.sizes[i])).noise});
  }
  return residuals;
}

double misfit_of(const std::vector<Residual>& residuals, double offset, double too_fast) {
  double sum = 0;
  double weights = 0;
  for (const auto& [value, weight] : residuals) {
    sum += weight * (value < offset ? too_fast : 1) * std::abs(value - offset);
    weights += weight;
  }
  return sum / weights;
}

// Laplace errors of unknown size, about an offset that is itself normal.
double likelihood_cost(const std::vector<Residual>& residuals) {
  double least = INFINITY;
  for (int step = -30; step <= 30; ++step) {
    const double offset = step * kModelOffset / 10;
    least = std::min(least, kIndependentPoints * std::log(misfit_of(residuals, offset, kTooFast) + kFinestMisfit) +
                                std::pow(offset / kModelOffset, 2) / 2);
  }
  return least;
}

struct SeverityMatch {
  double severity;
  double gap;  // The mean residual there: above zero if the candidate is too fast.
};

// The severity at which some sizes take as long as measured, or the nearer end of its range. Time is close to a power
// of the severity, so false position on logarithms takes few steps.
SeverityMatch match_severity(const FaultCandidate& candidate, const std::vector<Case>& cases) {
  const auto at = [&](double severity) {
    const std::vector<Residual> residuals = residuals_with(cases, trial_changes(candidate, severity, cases.front()));
    SeverityMatch match{severity, 0};
    for (const Residual& residual : residuals) match.gap += residual.value / static_cast<double>(residuals.size());
    return match;
  };
  SeverityMatch mild = at(candidate.severity.high);
  if (mild.gap <= 0 || candidate.severity.low == candidate.severity.high) return mild;
  SeverityMatch severe = at(candidate.severity.low);
  SeverityMatch latest = severe;
  for (int step = 0; step < 8 && severe.gap < 0 && std::abs(latest.gap) > 2 * kFinestMisfit; ++step) {
    const bool was_mild = latest.gap > 0;
    latest = at(severe.severity * std::pow(mild.severity / severe.severity, severe.gap / (severe.gap - mild.gap)));
    (latest.gap > 0 ? mild : severe) = latest;
    // Halving the end that stays put keeps a flat stretch from stalling the search.
    if (step > 0 && was_mild == (latest.gap > 0)) (was_mild ? severe : mild).gap /= 2;
  }
  return latest;
}

// The sizes that a severity is matched to: those of the highest bandwidth, which no limit may lie below.
Case fastest_sizes(const Case& measured) {
  std::vector<size_t> indexes = spread_indexes(measured.sizes.size(), measured.sizes.size());
  std::ranges::sort(indexes, {}, [&](size_t i) { return measured.times[i] / measured.sizes[i]; });
  indexes.resize(std::min<size_t>(indexes.size(), 3));
  return with_sizes(measured, indexes);
}

// A cause with a free severity can match any rate, so a match says less for it. Every share is taken to be as likely
// as another, and every ratio's logarithm.
double cost_of_freedom(Range range, double severity) {
  const double span = range.high <= 1 ? (range.high - range.low) / severity : std::log(range.high / range.low);
  return std::log(std::max(1.0, span / (2.5 * kModelOffset)));
}

Trial try_candidate(const FaultCandidate& candidate, const std::vector<Case>& cases) {
  std::vector<Case> fastest(cases.size());
  std::ranges::transform(cases, fastest.begin(), fastest_sizes);
  try {
    const auto [severity, gap] = match_severity(candidate, fastest);
    if (std::abs(gap) > kHopelessGap) return {};
    Trial trial{trial_changes(candidate, severity, cases.front()), candidate.description(severity)};
    const std::vector<Residual> residuals = residuals_with(cases, trial.changes);
    trial.misfit = misfit_of(residuals, 0, 1);
    trial.cost = likelihood_cost(residuals) + cost_of_freedom(candidate.severity, severity);
    // A port that keeps one of its four lanes has a quarter left; one that is much worse usually goes down instead.
    if (candidate.cause == "slow-link" && severity < 0.2) trial.cost += kHint;
    return trial;
  } catch (const InputError&) {
    return {};  // This cluster cannot have that fault.
  }
}

// What the logs say beyond their times, as changes to each cause's cost.
struct Clues {
  std::map<std::string, double> costs;
  Names sentences;

  void add(const std::string& sentence, const Names& causes, double cost) {
    if (std::ranges::count(sentences, sentence) > 0) return;
    sentences.push_back(sentence);
    for (const std::string& cause : causes) costs[cause] += cost;
  }
};

// Whether bandwidth falls by a third or more across the large band.
bool slows_with_size(const Case& measured) {
  std::vector<double> paces;
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    if (band_of(measured.sizes[i]) + 1 == kSizeBands.size()) paces.push_back(measured.times[i] / measured.sizes[i]);
  }
  const auto third = static_cast<std::ptrdiff_t>(paces.size() / 3);
  return third >= 2 &&
         median_of({paces.end() - third, paces.end()}) > 1.5 * median_of({paces.begin(), paces.begin() + third});
}

void read_clues(const MeasuredRun& run, const ClusterSpec& spec, Clues& clues) {
  const LogRun& log = run.log;
  const auto setting = [&](const char* name) { return log.env.contains(name) ? log.env.at(name) : ""; };
  if (setting("NCCL_P2P_DISABLE") == "1") clues.add("NCCL_P2P_DISABLE is set", {"p2p-off"}, -kProof);
  const NodeSpec& node = spec.groups.front().node;
  for (const auto& [rank, place] : log.places) {
    const bool is_narrow = place.pcie_lanes > 0 && place.pcie_lanes < 16;
    const bool is_older = place.pcie_gen > 0 && place.pcie_gen < std::min(node.pcie_gen, node.gpu.pcie_gen);
    if (node.gpu.c2c_rate > Rate() || (!is_narrow && !is_older)) continue;
    clues.add(fmt::format("{}'s GPU {} has PCIe {} x{}", place.host, place.bus, place.pcie_gen, place.pcie_lanes),
              {"pcie-downgrade"}, -kProof);
    break;
  }
  if (run.nodes == 1 || is_kernel_tcp(spec.transport)) return;
  if (log.network == "Socket" || setting("NCCL_IB_DISABLE") == "1")
    return clues.add("NCCL says that it uses sockets", {"sockets"}, -kProof);
  if (!log.network.empty()) clues.add("NCCL's network is " + log.network + ", not sockets", {"sockets"}, kProof);
  if (log.gpu_direct == true) return clues.add("NCCL says that it uses GPUDirect", {"gpudirect-off"}, kProof);
  if (log.gpu_direct == false) return clues.add("NCCL says that it does not use GPUDirect", {"gpudirect-off"}, -kProof);
  if (needs_gpu_direct_setting(spec) && setting("NCCL_NET_GDR_LEVEL").empty())
    clues.add("without PCIe switches, NCCL uses GPUDirect only if NCCL_NET_GDR_LEVEL says so", {"gpudirect-off"},
              -kHint);
  if (slows_with_size(run.measured))
    clues.add("bandwidth falls as sizes grow, which a host's memory can cause and a link's rate cannot",
              {"gpudirect-off", "sockets"}, -kHint);
}

// Of a few other runs, the one on which two causes differ most.
Json telling_test(const MeasuredRun& run, const Json& first, const Json& second) {
  constexpr double kTestBytes = 0x1p30;
  const Case large{.scenario = run.measured.scenario, .sizes = {kTestBytes}};
  const int all = run.gpus_per_node();
  Json best;
  double widest = std::log(1.15);
  for (const auto& [op, nodes, gpus] :
       {std::tuple(Op::kAllReduce, 1, all), std::tuple(Op::kAllReduce, std::min(2, run.nodes), all),
        std::tuple(Op::kAllReduce, run.nodes, 1), std::tuple(Op::kAllGather, run.nodes, all),
        std::tuple(Op::kSendRecv, run.nodes, all), std::tuple(Op::kAllToAll, std::min(16, run.nodes), all)}) {
    if (nodes * gpus < 2) continue;
    const Json collective{{"op", name_of(op)}, {"nodes", nodes}, {"gpus_per_node", gpus}, {"gpus_per_process", 1}};
    const auto busbw = [&, factor = bus_factor(op, nodes * gpus)](Json changes) {
      changes["collective"] = collective;
      return factor * kTestBytes / predict(large, changes).times[0] / 1e9;
    };
    const double one = busbw(first["changes"]);
    const double other = busbw(second["changes"]);
    // An earlier test is simpler to run, so a later one must be clearly better.
    if (std::abs(std::log(one / other)) <= widest) continue;
    widest = 1.2 * std::abs(std::log(one / other));
    best = {{"op", name_of(op)},
            {"nodes", nodes},
            {"gpus_per_node", gpus},
            {"bytes", static_cast<int64_t>(kTestBytes)},
            {"busbw_GBps", {{first["cause"], one}, {second["cause"], other}}}};
  }
  return best;
}

// The best candidate of each cause, with the cause's cost: its candidates share its prior.
std::vector<std::pair<std::string, Trial>> best_of_each_cause(const std::vector<FaultCandidate>& candidates,
                                                              const std::vector<Trial>& trials, double healthy_misfit) {
  std::map<std::string, Trial> best;
  for (size_t i = 0; i < candidates.size(); ++i) {
    Trial trial = trials[i];
    trial.cost += std::log(std::ranges::count(candidates, candidates[i].cause, &FaultCandidate::cause));
    // A fault that closes little of the gap does not explain it.
    if (trial.misfit < std::min(0.85 * healthy_misfit, kHopelessMisfit) && trial.cost < best[candidates[i].cause].cost)
      best[candidates[i].cause] = trial;
  }
  return {best.begin(), best.end()};
}

}  // namespace

bool needs_gpu_direct_setting(const ClusterSpec& spec) {
  return is_verbs(spec.transport) && spec.groups.front().node.pcie_switches == 0;
}

Json rank_causes(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec, const Workers& workers) {
  std::vector<Case> cases;
  // An NVLink that fails usually stops the job, so a slow one is the rarer reading of a slow run.
  Clues clues{.costs = {{"slow-nvlink", kHint}}};
  for (const MeasuredRun& run : runs) {
    cases.push_back(thinned(run.measured, kCauseSizesPerBand));
    read_clues(run, spec, clues);
  }
  const MeasuredRun& largest =
      *std::ranges::max_element(runs, {}, [](const MeasuredRun& run) { return run.log.ranks; });
  const std::vector<FaultCandidate> candidates = CandidateList(spec, largest).list;
  std::vector<Trial> trials(candidates.size());
  parallel_for(
      candidates.size(), [&](size_t i) { trials[i] = try_candidate(candidates[i], cases); }, workers);

  auto ranked = best_of_each_cause(candidates, trials, misfit_of(residuals_with(cases, {}), 0, 1));
  for (auto& [cause, trial] : ranked) trial.cost += clues.costs[cause];
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.second.cost; });
  Json causes = Json::array();
  for (const auto& [cause, trial] : ranked) {
    // Beyond this, a cause is hundreds of times less likely than the first.
    const Trial& first = ranked.front().second;
    if (trial.cost > first.cost + 6 && (causes.size() >= 2 || trial.misfit > first.misfit + 0.3)) break;
    causes.push_back({{"cause", cause},
                      {"description", trial.description},
                      {"misfit", std::round(1e3 * std::expm1(trial.misfit)) / 10},
                      {"confirm", how_to_confirm(cause)},
                      {"changes", trial.changes}});
  }
  Json result{{"causes", causes}, {"evidence", clues.sentences}};
  if (causes.size() >= 2) result["next_test"] = telling_test(largest, causes[0], causes[1]);
  return result;
}

}  // namespace gradwire
