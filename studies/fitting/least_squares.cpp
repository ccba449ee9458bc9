#include "studies/fitting/least_squares.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>

#include "sim/error.h"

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

RobustFit::RobustFit(std::vector<Unknown> unknowns, std::vector<ResidualBlock> blocks, Workers workers,
                     double first_difference_step)
    : unknowns_(std::move(unknowns)),
      blocks_(std::move(blocks)),
      workers_(std::move(workers)),
      is_fixed_(unknowns_.size()) {
  for (const Unknown& unknown : unknowns_) {
    precondition(unknown.low < unknown.high, "an unknown has a range to move in");
    const double inside = std::clamp(unknown.value, unknown.low, unknown.high);
    prior_.push_back(std::log((inside + log_shift(unknown)) / (unknown.low + log_shift(unknown))) / log_span(unknown));
  }
  position_ = prior_;
  residuals_ = residuals_at(position_);
  take_slopes(first_difference_step, is_fixed_);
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

RobustFit::Values RobustFit::residuals_of(const ResidualBlock& block, const Values& position) const {
  Values residuals = block.predict(values_at(position));
  for (size_t i = 0; i < residuals.size(); ++i)
    residuals[i] = std::log(std::max(residuals[i] / block.observations[i].measured, 1e-9));
  return residuals;
}

std::vector<RobustFit::Values> RobustFit::residuals_at(const Values& position) const {
  std::vector<Values> residuals(blocks_.size());
  parallel_for(
      blocks_.size(), [&](size_t b) { residuals[b] = residuals_of(blocks_[b], position); }, workers_);
  return residuals;
}

void RobustFit::take_slopes(double difference_step, const std::vector<bool>& is_skipped) {
  std::vector<std::pair<size_t, size_t>> runs;
  if (std::ranges::count(is_skipped, true) == 0) linearised_at_ = position_;
  slopes_.resize(blocks_.size());
  for (size_t b = 0; b < blocks_.size(); ++b) {
    slopes_[b].resize(blocks_[b].unknowns.size(), Values(residuals_[b].size()));
    for (size_t u = 0; u < blocks_[b].unknowns.size(); ++u) {
      if (!is_skipped[blocks_[b].unknowns[u]]) runs.emplace_back(b, u);
    }
  }
  parallel_for(
      runs.size(),
      [&](size_t run) {
        const auto [b, u] = runs[run];
        const size_t unknown = blocks_[b].unknowns[u];
        double step = position_[unknown] > 0.5 ? -difference_step : difference_step;
        if (std::abs(position_[unknown] + step - 0.5) > 0.5) step = -step;
        Values moved = position_;
        moved[unknown] += step;
        const Values residuals = residuals_of(blocks_[b], moved);
        for (size_t i = 0; i < residuals.size(); ++i) slopes_[b][u][i] = (residuals[i] - residuals_[b][i]) / step;
      },
      workers_);
}

double RobustFit::cost(const Values& position, const std::vector<Values>& residuals) const {
  double sum = 0;
  for (size_t i = 0; i < position.size(); ++i) sum += std::pow((position[i] - prior_[i]) / kPriorDeviation, 2);
  for (size_t b = 0; b < blocks_.size(); ++b) {
    for (size_t i = 0; i < residuals[b].size(); ++i) {
      const Observation& observation = blocks_[b].observations[i];
      sum += observation.weight * 2 * (std::hypot(1.0, residuals[b][i] / observation.noise) - 1);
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
  for (size_t b = 0; b < blocks_.size(); ++b) {
    if (!is_left_out.empty() && is_left_out[b]) continue;
    const std::vector<size_t>& used = blocks_[b].unknowns;
    for (size_t i = 0; i < residuals_[b].size(); ++i) {
      const auto slope = [&](size_t u) { return slopes_[b][u][i]; };
      double at_zero = residuals_[b][i];
      for (size_t u = 0; u < used.size(); ++u) at_zero -= slope(u) * position_[used[u]];
      double residual = at_zero;
      for (size_t u = 0; u < used.size(); ++u) residual += slope(u) * position[used[u]];
      const Observation& observation = blocks_[b].observations[i];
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
    if (is_fixed_[i]) position[i] = low[i] = high[i] = prior[i];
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
  for (size_t b = 0; b < blocks_.size(); ++b) {
    for (size_t u = 0; u < blocks_[b].unknowns.size(); ++u) {
      const size_t unknown = blocks_[b].unknowns[u];
      for (size_t i = 0; i < residuals[b].size(); ++i)
        residuals[b][i] += slopes_[b][u][i] * (position[unknown] - position_[unknown]);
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
  // At a kink the linearised model proposes a step that simulation refuses. That step is not these blocks' doing.
  const Values with = solve_linearised(prior_, {}, 1);
  Values position = solve_linearised(prior_, is_left_out, 1);
  for (size_t i = 0; i < position.size(); ++i) {
    const bool is_forgotten = std::abs(position[i] - prior_[i]) < 1e-9;
    if (!is_forgotten) position[i] += position_[i] - with[i];
  }
  return values_at(position);
}

RobustFit::Values RobustFit::sensitivities(size_t block) const {
  Values moves(unknowns_.size());
  for (size_t u = 0; u < slopes_[block].size(); ++u) {
    double& most = moves[blocks_[block].unknowns[u]];
    for (const double slope : slopes_[block][u]) most = std::max(most, kPriorDeviation * std::abs(slope));
  }
  return moves;
}

RobustFit::Values RobustFit::posterior_deviation_ratios() const {
  const auto factors = normal_equations(position_, prior_, {}).matrix.llt();
  Values ratios;
  for (Eigen::Index i = 0; i < factors.rows(); ++i) {
    Eigen::VectorXd column = Eigen::VectorXd::Zero(factors.rows());
    column[i] = 1;
    factors.solveInPlace(column);
    ratios.push_back(std::sqrt(column[i]) / kPriorDeviation);
  }
  return ratios;
}

RobustFit::Values RobustFit::values_shifted(double deviations) const {
  Values position = posterior_deviation_ratios();
  for (size_t i = 0; i < position.size(); ++i) position[i] = position_[i] + deviations * kPriorDeviation * position[i];
  return values_at(position);
}

}  // namespace gradwire
