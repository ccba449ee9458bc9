#include "studies/gaussian_process.h"

#include <algorithm>
#include <cmath>

#include "sim/error.h"

namespace gradwire {
namespace {

// What a point has of its own, which also keeps the factor's diagonal away from zero.
constexpr double kOwnVariance = 0.02;

}  // namespace

GaussianProcess::GaussianProcess(std::vector<std::vector<double>> points)
    : points_(std::move(points)), means_(points_.size()), variances_(points_.size(), 2 + kOwnVariance) {}

double GaussianProcess::covariance(size_t one, size_t other) const {
  double squares = 0;
  for (size_t axis = 0; axis < points_[one].size(); ++axis) {
    const double apart = points_[one][axis] - points_[other][axis];
    squares += apart * apart;
  }
  return 1 + std::exp(-std::sqrt(squares)) + (one == other ? kOwnVariance : 0);
}

void GaussianProcess::expect(size_t point) {
  precondition(std::ranges::count(expected_, point) == 0, "a point is observed once");
  const double diagonal = std::sqrt(variances_[point]);
  std::vector<double> column(points_.size());
  for (size_t other = 0; other < points_.size(); ++other) column[other] = covariance(point, other);
  for (const std::vector<double>& earlier : columns_) {
    for (size_t other = 0; other < points_.size(); ++other) column[other] -= earlier[point] * earlier[other];
  }
  for (size_t other = 0; other < points_.size(); ++other) {
    column[other] /= diagonal;
    variances_[other] = std::max(0.0, variances_[other] - column[other] * column[other]);
  }
  expected_.push_back(point);
  columns_.push_back(std::move(column));
}

void GaussianProcess::observe(double value) {
  precondition(observed_ < expected_.size(), "a value was expected");
  const size_t point = expected_[observed_];
  const std::vector<double>& column = columns_[observed_++];
  // How far the value is from its mean, in unscaled deviations. The mean square of these estimates the scale.
  const double surprise = (value - means_[point]) / column[point];
  for (size_t other = 0; other < points_.size(); ++other) means_[other] += column[other] * surprise;
  squared_surprises_ += surprise * surprise;
}

double GaussianProcess::deviation(size_t point) const {
  return observed_ == 0 ? 0 : std::sqrt(variances_[point] * squared_surprises_ / static_cast<double>(observed_));
}

}  // namespace gradwire
