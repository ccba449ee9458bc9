#include "workloads/job_folding.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "sim/error.h"
#include "sim/folding.h"
#include "sim/redundant_resources.h"
#include "workloads/group_costs.h"
#include "workloads/lockstep.h"

namespace gradwire {
namespace {

// Fewer take some hundredths of a second, which is not worth any error.
constexpr size_t kFewestStepsForLockstep = 100'000;
// A job in lockstep is run twice, to bound the error.
constexpr size_t kLeastGainOfLockstep = 3;

// The vertices of its graph are the ranks, then the groups, then the links that more than one of those uses.
class Folder {
 public:
  Folder(const Job& job, const std::vector<Program>& programs, Network& network, bool free_network);

  FoldedJob fold(const std::function<bool(const FoldedJob&)>& accepts_lockstep);

 private:
  const Program& program_of(size_t rank) const { return programs_[job_.ranks[rank].program]; }
  template <class Visit>
  void for_each_used_slot(int rank, Visit visit) const;
  void find_group_uses();
  void cost_groups();
  void count_groups_as_users();
  void keep_one_of_each_class(const Partition& classes);
  bool is_worth_lockstep(const Partition& classes) const;
  FoldedJob fold_in_lockstep(Lockstep teams);
  Partition find_classes();
  void find_host_routes();
  void count_user(const Uses& uses, int user);
  ColouredGraph graph();
  Uses folded_uses(const Uses& uses, uint32_t user, const Partition& classes) const;
  void add_groups(const Partition& classes);
  void add_actors(const Partition& classes);
  void drop_redundant_links();

  auto link_vertices() const {
    return ResourceVertices{first_link_, [this](ResourceId link) { return link_vertex_[link]; }};
  }

  const Job& job_;
  const std::vector<Program>& programs_;
  Network& network_;
  const Cluster& cluster_;
  bool free_network_;
  bool keeps_every_link_;
  uint32_t first_group_;
  uint32_t first_link_;
  FoldedJob folded_;
  std::vector<const SlotUse*> group_uses_;
  std::vector<std::vector<Cost>> costs_;
  std::map<int, std::array<Uses, 2>> host_routes_;  // By rank: to the host, and from it.
  std::vector<int> last_user_;                      // By link.
  std::vector<int> link_vertex_;                    // By link; -1 unless it is shared.
  std::vector<ResourceId> shared_links_;
};

Folder::Folder(const Job& job, const std::vector<Program>& programs, Network& network, bool free_network)
    : job_(job),
      programs_(programs),
      network_(network),
      cluster_(network.cluster()),
      free_network_(free_network),
      keeps_every_link_(network.engine_traits().needs_every_link),
      first_group_(job.ranks.size()),
      first_link_(first_group_ + job.groups.size()),
      group_uses_(job.groups.size()),
      costs_(job.groups.size()),
      last_user_(cluster_.link_count(), -1),
      link_vertex_(cluster_.link_count(), -1) {
  folded_.link_bytes.resize(cluster_.link_count());
}

template <class Visit>
void Folder::for_each_used_slot(int rank, Visit visit) const {
  const std::vector<SlotUse>& slots = program_of(rank).slots();
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (!slots[slot].calls.empty()) visit(slot, job_.ranks[rank].groups.at(slot), slots[slot]);
  }
}

void Folder::find_group_uses() {
  std::vector<size_t> callers(job_.groups.size());
  for (int rank = 0; rank < std::ssize(job_.ranks); ++rank) {
    for_each_used_slot(rank, [&](int /*slot*/, int group, const SlotUse& use) {
      if (group_uses_.at(group) == nullptr) group_uses_[group] = &use;
      if (group_uses_[group]->calls != use.calls) {
        throw SimulationError(
            fmt::format("rank {} makes other calls than the rest of group {}, which would hang", rank, group));
      }
      ++callers[group];
    });
  }
  for (size_t group = 0; group < callers.size(); ++group) {
    if (callers[group] == 0 || callers[group] == job_.groups[group].size()) continue;
    throw SimulationError(fmt::format("deadlock: group {} has {} ranks, the first being rank {}, but {} slots call it",
                                      group, job_.groups[group].size(), job_.groups[group].front(), callers[group]));
  }
}

// A link with one user needs no solver: that user's cap already allows for it.
void Folder::count_user(const Uses& uses, int user) {
  for (const Use& use : uses) {
    const int previous = std::exchange(last_user_[use.resource], user);
    const bool is_shared =
        (previous >= 0 && previous != user) || user < static_cast<int>(first_group_) || keeps_every_link_;
    if (!is_shared || link_vertex_[use.resource] >= 0) continue;
    link_vertex_[use.resource] = static_cast<int>(first_link_ + shared_links_.size());
    shared_links_.push_back(use.resource);
  }
}

void Folder::cost_groups() {
  GroupCosts group_costs(network_);
  std::vector<GpuId> gpus;
  for (size_t index = 0; index < job_.groups.size(); ++index) {
    const SlotUse* use = group_uses_[index];
    if (use == nullptr) continue;
    gpus.clear();
    for (const int rank : job_.groups[index]) gpus.push_back(job_.ranks[rank].gpu);
    costs_[index] = group_costs.of(gpus, use->calls);
    for (size_t call = 0; call < use->calls.size(); ++call) {
      const Cost& cost = costs_[index][call];
      cost.link_loads->count(cost.work * use->counts[call], folded_.link_bytes);
    }
  }
}

void Folder::count_groups_as_users() {
  for (size_t group = 0; group < costs_.size(); ++group) {
    for (const Cost& cost : costs_[group]) count_user(cost.link_loads->uses, static_cast<int>(first_group_ + group));
  }
}

void Folder::find_host_routes() {
  for (int rank = 0; rank < std::ssize(job_.ranks); ++rank) {
    const Program& program = program_of(rank);
    if (program.bytes_copied(true) + program.bytes_copied(false) == 0) continue;
    for (const bool to_host : {true, false}) {
      const Uses& uses = host_routes_[rank][to_host ? 0 : 1] =
          network_.transports().host_copy(job_.ranks[rank].gpu, to_host);
      count_user(uses, rank);
      for (const Use& use : uses) folded_.link_bytes[use.resource] += use.coefficient * program.bytes_copied(to_host);
    }
  }
}

ColouredGraph Folder::graph() {
  ColouredGraph graph;
  size_t edges = 0;
  for (const Rank& rank : job_.ranks) edges += rank.groups.size();
  for (const std::vector<Cost>& costs : costs_) {
    for (const Cost& cost : costs) edges += cost.link_loads->uses.size();
  }
  graph.reserve_edges(edges);
  for (int index = 0; index < std::ssize(job_.ranks); ++index) {
    const Rank& rank = job_.ranks[index];
    graph.add_vertex(hash_of(rank.program, rank.pace_on(cluster_), cluster_.gpu(rank.gpu).sms, rank.traffic_class));
    for_each_used_slot(index, [&](int slot, int group, const SlotUse& /*use*/) {
      graph.add_edge(index, first_group_ + group, hash_of(slot));
    });
  }
  for (const auto& [rank, routes] : host_routes_) {
    for (size_t direction = 0; direction < routes.size(); ++direction)
      link_vertices().add_edges(graph, rank, routes[direction], direction);
  }
  for (size_t group = 0; group < costs_.size(); ++group) {
    const std::vector<Cost>& costs = costs_[group];
    uint64_t colour = 0;
    for (size_t call = 0; call < costs.size(); ++call) {
      const size_t first_alike = std::ranges::find(costs, costs[call].link_loads, &Cost::link_loads) - costs.begin();
      colour = hash_of(colour, first_alike, costs[call].time.count(), costs[call].delay.count(), costs[call].work,
                       costs[call].blocks);
      if (first_alike == call)
        link_vertices().add_edges(graph, first_group_ + group, costs[call].link_loads->uses, call);
    }
    graph.add_vertex(hash_of(colour, 1));
  }
  for (const ResourceId link : shared_links_) graph.add_vertex(hash_of(cluster_.capacity(link).count()));
  return graph;
}

Uses Folder::folded_uses(const Uses& uses, uint32_t user, const Partition& classes) const {
  Uses result;
  link_vertices().fold_uses(classes, user, uses, result);
  merge_repeats(result);
  return result;
}

void Folder::add_groups(const Partition& classes) {
  for (uint32_t vertex = first_group_; vertex < first_link_; ++vertex) {
    if (!classes.is_first(vertex)) continue;
    const int group = static_cast<int>(vertex - first_group_);
    FoldedJob::GroupClass& kept = folded_.groups.emplace_back(FoldedJob::GroupClass{group});
    for (size_t call = 0; call < costs_[group].size(); ++call) {
      const Cost& cost = costs_[group][call];
      const double moving = in_seconds(cost.time - cost.delay);
      const bool moves = moving > 0 && cost.work > 0;
      kept.activities.push_back({.call = group_uses_[group]->calls[call],
                                 .delay = moves ? cost.delay : cost.time,
                                 .work = moves ? cost.work * cost.crowding : 0,
                                 .cap = moves ? cost.work * cost.crowding / moving : kUnlimited,
                                 .uses = folded_uses(cost.link_loads->uses, vertex, classes),
                                 .blocks = cost.blocks,
                                 .traffic_class = job_.ranks[job_.groups[group].front()].traffic_class});
    }
  }
}

void Folder::add_actors(const Partition& classes) {
  for (int rank = 0; rank < std::ssize(job_.ranks); ++rank) {
    folded_.actor_of_rank.push_back(static_cast<int>(classes.class_of[rank]));
    if (!classes.is_first(rank)) continue;
    FoldedJob::Actor actor{rank, job_.ranks[rank].pace_on(cluster_), std::vector(job_.ranks[rank].groups.size(), -1)};
    for_each_used_slot(rank, [&](int slot, int group, const SlotUse& /*use*/) {
      actor.groups[slot] = static_cast<int>(classes.number_from(first_group_, first_group_ + group));
    });
    if (const auto routes = host_routes_.find(rank); routes != host_routes_.end()) {
      actor.to_host = folded_uses(routes->second[0], rank, classes);
      actor.from_host = folded_uses(routes->second[1], rank, classes);
    }
    folded_.actors.push_back(std::move(actor));
  }
}

void Folder::drop_redundant_links() {
  std::vector<PossibleActivity> possible;
  int owner = 0;
  for (FoldedJob::GroupClass& group : folded_.groups) {
    for (CallActivity& activity : group.activities) possible.push_back({&activity.uses, activity.cap, owner});
    ++owner;
  }
  for (FoldedJob::Actor& actor : folded_.actors) {
    for (Uses* uses : {&actor.to_host, &actor.from_host}) possible.push_back({uses, kUnlimited, owner++});
  }
  drop_redundant_resources(possible, folded_.capacities);
}

Partition Folder::find_classes() {
  count_groups_as_users();
  find_host_routes();
  return network_.options().shortcuts.fold ? graph().refine() : graph().all_apart();
}

void Folder::keep_one_of_each_class(const Partition& classes) {
  add_actors(classes);
  add_groups(classes);
  folded_.resource_of_link.assign(cluster_.link_count(), -1);
  for (const ResourceId link : shared_links_) {
    const uint32_t vertex = link_vertex_[link];
    folded_.resource_of_link[link] = static_cast<int>(classes.number_from(first_link_, vertex));
    if (classes.is_first(vertex)) folded_.capacities.push_back(cluster_.capacity(link).count());
  }
  if (network_.options().shortcuts.fold) drop_redundant_links();
}

// A team has no one route to its hosts.
bool Folder::is_worth_lockstep(const Partition& classes) const {
  const Shortcuts& shortcuts = network_.options().shortcuts;
  if (!shortcuts.fold || !shortcuts.lockstep || !host_routes_.empty()) return false;
  size_t steps = 0;
  size_t steps_of_leaders = 0;
  for (uint32_t rank = 0; rank < first_group_; ++rank) {
    const size_t own = classes.is_first(rank) ? program_of(rank).size() : 0;
    steps += own;
    if (rank % job_.team == 0) steps_of_leaders += own;
  }
  return steps >= kFewestStepsForLockstep && steps >= kLeastGainOfLockstep * steps_of_leaders;
}

FoldedJob Folder::fold_in_lockstep(Lockstep teams) {
  Folder folder(teams.job, programs_, network_, free_network_);
  folder.find_group_uses();
  folder.costs_ = std::move(teams.costs);
  folder.keep_one_of_each_class(folder.find_classes());
  FoldedJob folded = std::move(folder.folded_);
  for (FoldedJob::Actor& actor : folded.actors) actor.rank = teams.rank_of_team[actor.rank];
  for (FoldedJob::GroupClass& bundle : folded.groups) bundle.group = teams.group_of_bundle[bundle.group];
  const std::vector<int> actor_of_team = std::exchange(folded.actor_of_rank, {});
  for (const int actor : actor_of_team) folded.actor_of_rank.insert(folded.actor_of_rank.end(), job_.team, actor);
  folded.link_bytes = folded_.link_bytes;
  folded.lockstep = true;
  return folded;
}

FoldedJob Folder::fold(const std::function<bool(const FoldedJob&)>& accepts_lockstep) {
  find_group_uses();
  if (!free_network_) cost_groups();
  const Partition classes = find_classes();
  if (std::optional<Lockstep> teams = is_worth_lockstep(classes) ? in_lockstep(job_, costs_, cluster_) : std::nullopt) {
    FoldedJob folded = fold_in_lockstep(std::move(*teams));
    if (accepts_lockstep(folded)) return folded;
  }
  keep_one_of_each_class(classes);
  return std::move(folded_);
}

}  // namespace

FoldedJob fold_job(const Job& job, Network& network, bool free_network,
                   const std::function<bool(const FoldedJob&)>& accepts_lockstep) {
  for (const Rank& rank : job.ranks) {
    precondition(rank.program >= 0 && rank.program < std::ssize(job.programs),
                 "each rank has one of the job's programs");
    precondition(rank.gpu >= 0 && rank.gpu < network.cluster().gpu_count(), "each rank has one of the cluster's GPUs");
  }
  return Folder(job, job.programs, network, free_network).fold(accepts_lockstep);
}

}  // namespace gradwire
