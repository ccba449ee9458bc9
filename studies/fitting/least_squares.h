#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "studies/parallel.h"

namespace gradwire {

struct Unknown {
  double value;  // Where the fit starts, and what its prior pulls towards.
  double low;
  double high;
};

struct Observation {
  double measured;  // Above zero.
  double noise;     // The relative error beyond which it pulls no harder.
  double weight;    // Its effective sample size.
};

// Observations that one run of the model predicts together.
struct ResidualBlock {
  std::vector<Observation> observations;
  std::vector<size_t> unknowns;  // The only ones that can change its predictions.
  // One prediction for each observation, from a value for every unknown. Threads call it at once.
  std::function<std::vector<double>(const std::vector<double>&)> predict;
};

// Bounded, robust least squares, for models that are slow to evaluate. It works on logarithms, of the unknowns and of
// the observations, and minimises
//   sum of weight x 2 (sqrt(1 + z^2) - 1), where z = log(predicted / measured) / noise,
//   plus the sum of (distance from the prior / a quarter of the unknown's range)^2.
// Only the constructor, improve and the two that linearise run the model.
class RobustFit {
 public:
  using Values = std::vector<double>;

  // The share of each range to look across for a slope. This sees past the steps that chunk counts put in a time.
  static constexpr double kUsualDifferenceStep = 0.04;

  RobustFit(std::vector<Unknown> unknowns, std::vector<ResidualBlock> blocks, Workers workers = {},
            double first_difference_step = kUsualDifferenceStep);

  // Takes the Jacobian at the present values: a run of each block for each of its unknowns.
  // It looks towards the middle of each range, or away from it if the step is negative.
  void linearise(double difference_step = kUsualDifferenceStep) {
    take_slopes(difference_step, std::vector<bool>(unknowns_.size()));
  }
  bool is_linearised() const { return position_ == linearised_at_; }
  // The same, but an unknown that is fixed keeps its old slopes.
  void linearise_free() { take_slopes(kUsualDifferenceStep, is_fixed_); }
  // Steps with the Jacobian in hand, at one run of each block a try. Returns whether the cost fell noticeably.
  bool improve(int tries);
  // An unknown that is fixed stays at its prior. Fix it before it has moved.
  void set_fixed(size_t unknown, bool is_fixed) { is_fixed_[unknown] = is_fixed; }
  // The least cost that the linearised model can reach with the unknowns that are not fixed.
  double reachable_cost() const;

  Values values() const { return values_at(position_); }
  // The values, moved as far as the linearised model's best ones move without some blocks, which the priors must not
  // have come from.
  Values values_without(const std::vector<bool>& is_left_out) const;

  // By unknown: the most that one prior standard deviation of it moves the block's predictions, as a share.
  Values sensitivities(size_t block) const;

  // For each unknown, its standard deviation after the fit over that of its prior: near 1, the data say nothing.
  // Those that are fixed count as unknown here, so a trade between two shows in both.
  Values posterior_deviation_ratios() const;
  // The values one standard deviation below (-1) or above (+1) the present ones.
  Values values_shifted(double deviations) const;

 private:
  struct NormalEquations;

  void take_slopes(double difference_step, const std::vector<bool>& is_skipped);
  Values values_at(const Values& position) const;
  Values residuals_of(const ResidualBlock& block, const Values& position) const;
  std::vector<Values> residuals_at(const Values& position) const;
  double cost(const Values& position, const std::vector<Values>& residuals) const;
  NormalEquations normal_equations(const Values& position, const Values& prior,
                                   const std::vector<bool>& is_left_out) const;
  Values solve_linearised(const Values& prior, const std::vector<bool>& is_left_out, double radius) const;

  std::vector<Unknown> unknowns_;
  std::vector<ResidualBlock> blocks_;
  Workers workers_;
  std::vector<bool> is_fixed_;
  // Positions run from 0 at an unknown's lower bound to 1 at its upper one.
  Values prior_;
  Values position_;
  Values linearised_at_;                     // For every unknown.
  std::vector<Values> residuals_;            // By block and observation.
  std::vector<std::vector<Values>> slopes_;  // By block, unknown of it, and observation.
};

}  // namespace gradwire
