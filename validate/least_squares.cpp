#include "validate/least_squares.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>

namespace gradwire {
namespace {

constexpr double kPriorDeviation = 0.25;
constexpr double kFirstRadius = 0.5;
constexpr double kNoticeableGain = 0.003;
constexpr int kMostReweightings = 40;

// A range that reaches zero has no logarithm until it is shifted.
double log_shift(const Unknown& unknown) {
  return unknown.low > 0 ? 0 : (unknown.high - unknown.low) / 10 - unknown.low;
}

double log_span(const Unknown& unknown) {
  return std::log((unknown.high + log_shift(unknown)) / (unknown.low + log_shift(unknown)));
}

// Solves Ax = b for the entries that are not pinned, with the others zero.
Eigen::VectorXd solve_unpinned(Eigen::MatrixXd a, Eigen::VectorXd b, const std::vector<bool>& is_pinned) {
  for (int i = 0; i < b.size(); ++i) {
    if (!is_pinned[i]) continue;
    for (int j = 0; j < b.size(); ++j) a(i, j) = a(j, i) = i == j;
    b[i] = 0;
  }
  a.llt().solveInPlace(b);
  return b;
}

// Minimises x'Ax/2 - b'x inside a box by active sets, from an x inside it.
void minimise_in_box(const Eigen::MatrixXd& a, const Eigen::VectorXd& b, const std::vector<double>& low,
                     const std::vector<double>& high, std::vector<double>& x) {
  const auto count = static_cast<int>(x.size());
  std::vector<bool> is_pinned(count);
  for (int i = 0; i < count; ++i) is_pinned[i] = x[i] <= low[i] || x[i] >= high[i];
  const auto downhill = [&] { return Eigen::VectorXd(b - a * Eigen::Map<Eigen::VectorXd>(x.data(), count)); };

  for (int round = 0; round < 10 * count; ++round) {
    const Eigen::VectorXd step = solve_unpinned(a, downhill(), is_pinned);
    const auto bound_ahead = [&](int i) { return step[i] > 0 ? high[i] : low[i]; };
    double share = 1;
    int blocker = -1;
    for (int i = 0; i < count; ++i) {
      const double room = bound_ahead(i) - x[i];
      if (std::abs(room) >= share * std::abs(step[i])) continue;
      share = room / step[i];
      blocker = i;
    }
    for (int i = 0; i < count; ++i) x[i] = std::clamp(x[i] + share * step[i], low[i], high[i]);
    if (blocker >= 0) {
      x[blocker] = bound_ahead(blocker);
      is_pinned[blocker] = true;
      continue;
    }
    const Eigen::VectorXd pull = downhill();
    const auto pulls_inward = [&](int i) { return is_pinned[i] && (pull[i] > 0 ? x[i] < high[i] : x[i] > low[i]); };
    int freed = 0;
    while (freed < count && !pulls_inward(freed)) ++freed;
    if (freed == count) return;
    is_pinned[freed] = false;
  }
}

double largest_difference(const std::vector<double>& a, const std::vector<double>& b) {
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

}  // namespace

struct RobustFit::NormalEquations {
  Eigen::MatrixXd matrix;
  Eigen::VectorXd right;
};

RobustFit::RobustFit(std::vector<Unknown> unknowns, std::vector<Experiment> experiments, Workers workers)
    : unknowns_(std::move(unknowns)),
      experiments_(std::move(experiments)),
      workers_(std::move(workers)),
      is_held_(unknowns_.size()) {
  for (const Unknown& unknown : unknowns_) {
    const double inside = std::clamp(unknown.value, unknown.low, unknown.high);
    prior_.push_back(std::log((inside + log_shift(unknown)) / (unknown.low + log_shift(unknown))) / log_span(unknown));
  }
  position_ = prior_;
  residuals_ = residuals_at(position_);
  linearise();
}

RobustFit::Values RobustFit::values_at(const Values& position) const {
  Values values;
  for (size_t i = 0; i < position.size(); ++i) {
    const Unknown& unknown = unknowns_[i];
    const double value =
        (unknown.low + log_shift(unknown)) * std::exp(position[i] * log_span(unknown)) - log_shift(unknown);
    values.push_back(std::clamp(value, unknown.low, unknown.high));
  }
  return values;
}

RobustFit::Values RobustFit::residuals_of(const Experiment& experiment, const Values& position) const {
  Values residuals = experiment.predict(values_at(position));
  for (size_t i = 0; i < residuals.size(); ++i)
    residuals[i] = std::log(std::max(residuals[i] / experiment.observations[i].measured, 1e-9));
  return residuals;
}

std::vector<RobustFit::Values> RobustFit::residuals_at(const Values& position) const {
  std::vector<Values> residuals(experiments_.size());
  parallel_for(
      experiments_.size(), [&](size_t e) { residuals[e] = residuals_of(experiments_[e], position); }, workers_);
  return residuals;
}

void RobustFit::linearise(double reach) {
  std::vector<std::pair<size_t, size_t>> runs;
  slopes_.clear();
  for (size_t e = 0; e < experiments_.size(); ++e) {
    slopes_.emplace_back(experiments_[e].unknowns.size(), Values(residuals_[e].size()));
    for (size_t u = 0; u < experiments_[e].unknowns.size(); ++u) runs.emplace_back(e, u);
  }
  parallel_for(
      runs.size(),
      [&](size_t run) {
        const auto [e, u] = runs[run];
        const size_t unknown = experiments_[e].unknowns[u];
        const double step = position_[unknown] > 0.5 ? -reach : reach;
        Values moved = position_;
        moved[unknown] += step;
        const Values residuals = residuals_of(experiments_[e], moved);
        for (size_t i = 0; i < residuals.size(); ++i) slopes_[e][u][i] = (residuals[i] - residuals_[e][i]) / step;
      },
      workers_);
}

double RobustFit::cost(const Values& position, const std::vector<Values>& residuals) const {
  double sum = 0;
  for (size_t i = 0; i < position.size(); ++i) sum += std::pow((position[i] - prior_[i]) / kPriorDeviation, 2);
  for (size_t e = 0; e < experiments_.size(); ++e) {
    for (size_t i = 0; i < residuals[e].size(); ++i) {
      const Observation& observation = experiments_[e].observations[i];
      sum += observation.weight * 2 * (std::hypot(1.0, residuals[e][i] / observation.noise) - 1);
    }
  }
  return sum;
}

// Of the linearised model, with each observation weighted by its residual at `position`.
RobustFit::NormalEquations RobustFit::normal_equations(const Values& position, const Values& prior,
                                                       const std::vector<bool>& is_left_out) const {
  const auto count = static_cast<Eigen::Index>(position.size());
  NormalEquations equations{Eigen::MatrixXd::Zero(count, count), Eigen::VectorXd(count)};
  for (Eigen::Index i = 0; i < count; ++i) {
    equations.matrix(i, i) = 1 / (kPriorDeviation * kPriorDeviation);
    equations.right[i] = prior[i] * equations.matrix(i, i);
  }
  double* const matrix = equations.matrix.data();
  for (size_t e = 0; e < experiments_.size(); ++e) {
    if (!is_left_out.empty() && is_left_out[e]) continue;
    const std::vector<size_t>& used = experiments_[e].unknowns;
    for (size_t i = 0; i < residuals_[e].size(); ++i) {
      const auto slope = [&](size_t u) { return slopes_[e][u][i]; };
      double at_zero = residuals_[e][i];
      for (size_t u = 0; u < used.size(); ++u) at_zero -= slope(u) * position_[used[u]];
      double residual = at_zero;
      for (size_t u = 0; u < used.size(); ++u) residual += slope(u) * position[used[u]];
      const Observation& observation = experiments_[e].observations[i];
      const double weight = observation.weight / (observation.noise * std::hypot(observation.noise, residual));
      for (size_t u = 0; u < used.size(); ++u) {
        if (slope(u) == 0) continue;
        equations.right[used[u]] -= weight * slope(u) * at_zero;
        for (size_t v = 0; v < used.size(); ++v) matrix[used[u] * count + used[v]] += weight * slope(u) * slope(v);
      }
    }
  }
  return equations;
}

RobustFit::Values RobustFit::solve_linearised(const Values& prior, const std::vector<bool>& is_left_out,
                                              double radius) const {
  Values low;
  Values high;
  for (const double at : position_) {
    low.push_back(std::max(0.0, at - radius));
    high.push_back(std::min(1.0, at + radius));
  }
  Values position = position_;
  for (size_t i = 0; i < position.size(); ++i) {
    if (is_held_[i]) position[i] = low[i] = high[i] = prior[i];
  }
  for (int round = 0; round < kMostReweightings; ++round) {
    const Values before = position;
    const NormalEquations equations = normal_equations(position, prior, is_left_out);
    minimise_in_box(equations.matrix, equations.right, low, high, position);
    if (largest_difference(before, position) < 2e-4) break;
  }
  return position;
}

double RobustFit::reachable_cost() const {
  const Values position = solve_linearised(prior_, {}, 1);
  std::vector<Values> residuals = residuals_;
  for (size_t e = 0; e < experiments_.size(); ++e) {
    for (size_t u = 0; u < experiments_[e].unknowns.size(); ++u) {
      const size_t unknown = experiments_[e].unknowns[u];
      for (size_t i = 0; i < residuals[e].size(); ++i)
        residuals[e][i] += slopes_[e][u][i] * (position[unknown] - position_[unknown]);
    }
  }
  return cost(position, residuals);
}

bool RobustFit::improve(int tries) {
  const double first = cost(position_, residuals_);
  double radius = kFirstRadius;
  for (int attempt = 0; attempt < tries; ++attempt) {
    const Values position = solve_linearised(prior_, {}, radius);
    const double length = largest_difference(position, position_);
    if (length < 1e-3) break;
    std::vector<Values> residuals = residuals_at(position);
    const double before = cost(position_, residuals_);
    const double after = cost(position, residuals);
    if (after >= before) {
      radius = length / 3;
      continue;
    }
    position_ = position;
    residuals_ = std::move(residuals);
    if (after > before * (1 - kNoticeableGain)) break;
  }
  return cost(position_, residuals_) < first * (1 - kNoticeableGain);
}

RobustFit::Values RobustFit::values_without(const std::vector<bool>& is_left_out) const {
  return values_at(solve_linearised(Values(prior_.size(), 0.5), is_left_out, 1));
}

RobustFit::Values RobustFit::remaining_doubt() const {
  const auto factors = normal_equations(position_, prior_, {}).matrix.llt();
  Values doubts;
  for (Eigen::Index i = 0; i < factors.rows(); ++i) {
    Eigen::VectorXd column = Eigen::VectorXd::Zero(factors.rows());
    column[i] = 1;
    factors.solveInPlace(column);
    doubts.push_back(std::sqrt(column[i]) / kPriorDeviation);
  }
  return doubts;
}

RobustFit::Values RobustFit::values_shifted(double deviations) const {
  Values position = remaining_doubt();
  for (size_t i = 0; i < position.size(); ++i) position[i] = position_[i] + deviations * kPriorDeviation * position[i];
  return values_at(position);
}

}  // namespace gradwire
