#include "klrl/gp/online_gp.hpp"

#include <algorithm>
#include <numbers>

#include "klrl/dictionary/least_rank.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// Rows whose features are found in one matrix solve.
constexpr Index kMaxBatchRows = 10 * Posterior::kBlock;

// A full dictionary takes a point only if its residual is this share of the noise or more.
constexpr double kMinNoiseShareToEvict = 0.1;

// `noise_share` admits a point down to this share of k(x, x). A point that is already
// in the dictionary has a residual of up to the jitter.
constexpr double kMinNoveltyByNoise = 2 * Dictionary::kJitter;

// For each of size² entries: the factor is a square of doubles, and the covariance half of one.
constexpr double kBytesPerEntry = 12;

double latent_std(Novelty novelty, double weight_variance) {
  return std::sqrt(std::min(novelty.residual + std::max(weight_variance, 0.0), novelty.prior));
}

// At most `most` rows, and so few that they cost under about 0.1 s, for the sake of Ctrl-C.
Index rows_between_polls(Index size, Index most) {
  return std::clamp<Index>(1e9 / (1.0 * size * size + 1), 1, most);
}

OnlineGP::RowNoise from_row(OnlineGP::RowNoise all, Index row) {
  return {all.noises ? all.noises + row : nullptr, all.max_error};
}

}  // namespace

OnlineGP::OnlineGP(Kernel kernel, Index dimension, Index outputs, const Options& options)
    : options_(options), dictionary_(std::move(kernel), dimension), posterior_(outputs) {
  require_options();
}

OnlineGP::OnlineGP(const State& state)
    : options_{state.real("noise"), state.real("novelty"), state.count("max_size"),
               state.real("forgetting"), state.has("noise_share") ? state.real("noise_share") : 0},
      dictionary_(state.child("dictionary")),
      posterior_(state.child("posterior")),
      eviction_(state.child("eviction"), size()),
      samples_(state.count("samples")),
      log_likelihood_(state.real("log_likelihood")) {
  require_options();
  require(posterior_.size() == size() && size() <= options_.max_size,
          "the posterior, the dictionary and max_size do not match");
}

State OnlineGP::state() const {
  return State()
      .set("noise", options_.noise)
      .set("novelty", options_.novelty)
      .set("max_size", options_.max_size)
      .set("forgetting", options_.forgetting)
      .set("noise_share", options_.noise_share)
      .set_child("dictionary", dictionary_.state())
      .set_child("posterior", posterior_.state())
      .set_child("eviction", eviction_.state())
      .set("samples", samples_)
      .set("log_likelihood", log_likelihood_);
}

void OnlineGP::require_options() const {
  const auto& [noise, novelty, max_size, forgetting, noise_share] = options_;
  require(noise_share >= 0, "noise_share must not be negative");
  require(noise >= 1 / kMaxMagnitude && noise <= kMaxMagnitude,
          "noise must be between 1e-150 and 1e150, got ", noise);
  require(novelty >= 0 && novelty < 1, "novelty must be at least 0 and below 1, got ", novelty);
  require(max_size > 0, "max_size must be at least 1, got ", max_size);
  require(forgetting > 0 && forgetting <= 1, "forgetting must be in (0, 1], got ", forgetting);
}

void OnlineGP::require_points(const ConstMatrixRef& x) const {
  require(x.cols() == dimension(), "X has ", x.cols(), " columns, expected ", dimension());
  Input<double>(strided(x), "X").checked();
  const bool varies = dictionary_.kernel().node().kind != Kernel::Kind::kStationary;
  for (Index i = 0; i < x.rows() && (i == 0 || varies); ++i) {
    const double* const point = x.row(i).data();
    require(dictionary_.kernel().self(point, x.cols()) <= kMaxMagnitude, "row ", i,
            " of X has k(x, x) above 1e150; rescale X or the kernel");
  }
}

OnlineGP::Predictions OnlineGP::at_row(Predictions all, Index row) const {
  return {all.means ? all.means + row * outputs() : nullptr, all.stds ? all.stds + row : nullptr};
}

bool OnlineGP::admits(Novelty novelty, double noise) const {
  const bool exceeds_noise =
      options_.noise_share > 0 &&
      novelty.residual > std::max(options_.noise_share * noise, kMinNoveltyByNoise * novelty.prior);
  return (novelty.exceeds(options_.novelty) || exceeds_noise) &&
         novelty.prior > 1 / kMaxMagnitude &&
         (size() < options_.max_size ||
          novelty.residual > kMinNoiseShareToEvict * std::min(noise, novelty.prior));
}

void OnlineGP::require_learnable(const ConstMatrixRef& x, const ConstMatrixRef& y) const {
  require_points(x);
  require(y.rows() == x.rows() && y.cols() == outputs(), "y has ", y.rows(), " rows of ", y.cols(),
          " outputs, expected ", x.rows(), " rows of ", outputs());
  require((y.array().abs() <= kMaxMagnitude).all(), "y must be finite and at most 1e150 in size");
  const auto bytes = [&](double points) {
    const double kept = std::min<double>(points, options_.max_size);
    return kBytesPerEntry * kept * kept;
  };
  if (!fits_in_memory(bytes(x.rows()))) {
    const double explained = 1 - options_.novelty;
    require_memory(bytes(explained * explained * least_rank(dictionary_.kernel(), x)),
                   "with this max_size, a dictionary of points so far apart");
  }
}

void OnlineGP::update(const ConstMatrixRef& x, const ConstMatrixRef& y, Predictions before,
                      Interrupt interrupt, RowNoise row_noise) {
  const Index n = x.rows();
  require_learnable(x, y);
  innovations_.resize(outputs());
  // An admission changes the features, so the rest of its batch is computed again. A batch is
  // therefore only as long as the run of rows since the last admission.
  Index since_admission = Posterior::kBlock;
  for (Index row = 0; row < n;) {
    if (interrupt == Interrupt::kPoll && row > 0) check_interrupt();
    reserve_scratch();
    Index batch = std::min(n - row, since_admission - since_admission % Posterior::kBlock);
    if (batch >= kMinBatchRows) batch = std::min(batch, rows_between_polls(size(), kMaxBatchRows));
    if (batch >= kMinBatchRows) {
      const Index learned =
          learn_until_admission(x.middleRows(row, batch), y.middleRows(row, batch),
                                at_row(before, row), from_row(row_noise, row));
      since_admission = learned == batch ? since_admission + batch : 0;
      row += learned;
    } else {
      const bool admitted = learn_one(x.row(row).data(), y.row(row).data(), at_row(before, row),
                                      from_row(row_noise, row), interrupt);
      since_admission = admitted ? 0 : since_admission + 1;
      ++row;
    }
  }
}

void OnlineGP::condition(Dictionary dictionary, Matrix information, Matrix projection,
                         Index samples, double log_likelihood_of_zero, Interrupt interrupt) {
  const Index m = dictionary.size();
  require(dictionary.dimension() == dimension() && m <= options_.max_size &&
              information.rows() == m && information.cols() == m && projection.rows() == m &&
              projection.cols() == outputs(),
          "the batch does not match the model");
  information.diagonal().array() += 1;
  require(cholesky(information, interrupt), "the batch's information is not positive definite");
  Matrix covariance(m, m);
  upper_inverse_of_gram(information, covariance, interrupt);
  solve_upper_transposed(information, projection);
  double log_likelihood =
      log_likelihood_of_zero + squared_norm(projection.data(), projection.size()) / 2;
  for (Index i = 0; i < m; ++i) log_likelihood -= outputs() * std::log(information(i, i));
  solve_upper(information, projection);

  posterior_ = Posterior(projection, covariance);
  dictionary_ = std::move(dictionary);
  eviction_ = {};
  samples_ = samples;
  log_likelihood_ = log_likelihood;
  coefficients_.reset();
  features_.resize(0);
}

// Makes room in features_ and gain_ for a new point too.
void OnlineGP::reserve_scratch() {
  if (features_.size() > size()) return;
  gain_.setZero(padded(2 * size() + 1));
  features_.setZero(gain_.size());
}

// True if x was admitted.
bool OnlineGP::learn_one(const double* x, const double* y, Predictions before, RowNoise row_noise,
                         Interrupt interrupt) {
  const Novelty novelty = dictionary_.project(x, features_.data());
  const bool admitted = admits(novelty, noise_of(row_noise));
  if (admitted && size() == options_.max_size) eviction_.prepare(dictionary_, interrupt);
  posterior_.covariance_times(features_.data(), gain_.data());
  learn(x, y, novelty, before, row_noise);
  return admitted;
}

// Learns the rows before the first that would be admitted, and returns their number.
Index OnlineGP::learn_until_admission(ConstMatrixRef x, ConstMatrixRef y, Predictions before,
                                      RowNoise row_noise) {
  const Index m = size();
  Matrix features = dictionary_.features(x), gains(Posterior::kBlock, m);
  std::vector<Novelty> novelties;
  for (Index i = 0; i < x.rows(); ++i) {
    const Novelty novelty =
        dictionary_.novelty(x.row(i).data(), squared_norm(features.row(i).data(), m));
    if (admits(novelty, noise_of(from_row(row_noise, i)))) break;
    novelties.push_back(novelty);
  }
  const Index rows = std::ssize(novelties);
  for (Index first = 0; first < rows; first += Posterior::kBlock) {
    const Index count = std::min(Posterior::kBlock, rows - first);
    posterior_.begin_updates(features.middleRows(first, count), gains);
    for (Index i = first; i < first + count; ++i) {
      features_.head(m) = features.row(i);
      gain_.head(m) = gains.row(i - first);
      posterior_.finish_product(features_.data(), gain_.data());
      learn(x.row(i).data(), y.row(i).data(), novelties[i], at_row(before, i),
            from_row(row_noise, i));
    }
  }
  return rows;
}

// One Kalman update, given ψ in features_ and Pψ in gain_. After any admission and forgetting:
//   e = y − ψ·μ      s = noise + residual + ψᵀPψ      μ += Pψ·e/s      P −= Pψ(Pψ)ᵀ/s
void OnlineGP::learn(const double* x, const double* y, Novelty novelty, Predictions before,
                     RowNoise row_noise) {
  const Index m = size();
  double *const features = features_.data(), *const gain = gain_.data();
  const auto features_dot = [&](const double* v) {
    return dot(features, v, whole_packets(size()));
  };
  const double lambda = options_.forgetting, decay = std::sqrt(lambda);
  if (before.stds) *before.stds = latent_std(novelty, features_dot(gain));
  for (Index output = 0; output < outputs(); ++output) {
    const double mean = features_dot(posterior_.mean(output));
    if (before.means) before.means[output] = mean;
    innovations_[output] = y[output] - decay * mean;
  }

  double residual = novelty.residual;
  if (admits(novelty, noise_of(row_noise))) {
    admit(x, features, novelty);
    features[m] = gain[m] = novelty.own_feature();
    residual *= novelty.jitter() / (residual + novelty.jitter());
  }
  if (lambda < 1) {
    posterior_.forget(lambda);
    for (Index i = 0; i < m; ++i) gain[i] = lambda * gain[i] + (1 - lambda) * features[i];
  }

  // P cannot hold a variance much below the jitter, so less noise than that counts as that.
  double variance = std::max(noise_of(row_noise) + residual, novelty.jitter()) +
                    std::max(features_dot(gain), 0.0);
  if (row_noise.max_error > 0) {
    variance = std::max(variance, (innovations_ / row_noise.max_error).cwiseAbs2().maxCoeff());
  }
  posterior_.update(gain, innovations_.data(), variance);
  log_likelihood_ -= 0.5 * (squared_norm(innovations_.data(), outputs()) / variance +
                            outputs() * std::log(2 * std::numbers::pi * variance));
  ++samples_;
  coefficients_.reset();
  if (size() > options_.max_size) {
    eviction_.evict(dictionary_, posterior_);
    features[m] = gain[m] = 0;
  }
}

// Both grow or, if memory runs out, neither does.
void OnlineGP::admit(const double* x, const double* features, Novelty novelty) {
  posterior_.grow();
  try {
    dictionary_.admit(x, features, novelty);
  } catch (...) {
    posterior_.remove(size(), {});
    throw;
  }
}

const Matrix& OnlineGP::coefficients() {
  if (!coefficients_) {
    Matrix all(size(), outputs());
    Vector column = Vector::Zero(padded(size()));
    for (Index output = 0; output < outputs(); ++output) {
      std::copy_n(posterior_.mean(output), size(), column.data());
      dictionary_.factor().solve_lower_transposed(column.data());
      all.col(output) = column.head(size());
    }
    coefficients_ = std::move(all);
  }
  return *coefficients_;
}

void OnlineGP::predict(ConstMatrixRef x, Predictions out, Interrupt interrupt) {
  const Index n = x.rows();
  require_points(x);
  if (out.means) {
    Eigen::Map<Matrix>(out.means, n, outputs()) =
        repays_bulk(n, size(), dimension())
            ? bulk_gram_product<double>(dictionary_.kernel(), x, dictionary_.points(),
                                        coefficients(), interrupt)
            : dictionary_.evaluate(x, coefficients(), interrupt);
  }
  if (!out.stds) return;
  const Index rows = rows_between_polls(size(), kMaxBatchRows);
  const auto predict_batch = [&](Index batch) {
    predict_stds(x.middleRows(batch * rows, std::min(rows, n - batch * rows)),
                 out.stds + batch * rows);
  };
  parallel_for(ceil_div(n, rows), 1.5 * n * size() * size(), predict_batch, interrupt);
}

// Dictionary::features(), in the quickest way for this many rows.
Matrix OnlineGP::query_features(ConstMatrixRef x, Interrupt interrupt) const {
  const Index n = x.rows(), m = size();
  if (n >= kMinBatchRows && (n > kMaxBatchRows || !repays_bulk(n, m, dimension()))) {
    return dictionary_.features(x, interrupt);
  }
  Matrix features(n, m);
  if (n >= kMinBatchRows) {
    bulk_gram<double>(dictionary_.kernel(), x, dictionary_.points(), features);
    solve_upper_right(dictionary_.upper(), features);
    return features;
  }
  Vector psi = Vector::Zero(padded(m));
  for (Index i = 0; i < n; ++i) {
    dictionary_.project(x.row(i).data(), psi.data());
    features.row(i) = psi.head(m);
  }
  return features;
}

void OnlineGP::predict_stds(ConstMatrixRef x, double* out) const {
  const Index m = size();
  if (x.rows() < kMinBatchRows) {
    Vector psi = Vector::Zero(padded(m)), gain = psi;
    for (Index i = 0; i < x.rows(); ++i) {
      const Novelty novelty = dictionary_.project(x.row(i).data(), psi.data());
      posterior_.covariance_times(psi.data(), gain.data());
      out[i] = latent_std(novelty, dot(psi.data(), gain.data(), m));
    }
    return;
  }
  const Matrix features = query_features(x);
  posterior_.variances(features, out);
  for (Index i = 0; i < x.rows(); ++i) {
    const double explained = squared_norm(features.data() + i * m, m);
    out[i] = latent_std(dictionary_.novelty(x.row(i).data(), explained), out[i]);
  }
}

}  // namespace klrl
