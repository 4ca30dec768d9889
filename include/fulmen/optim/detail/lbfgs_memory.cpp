#include <cstddef>
#include <iterator>
#include <utility>
#include <vector>

#include <fulmen/optim/detail/lbfgs_memory.hpp>

namespace fulmen::detail {

bool LbfgsMemory::is_whole() const {
  return moves.size() == gradient_changes.size() && moves.size() == inverse_curvatures.size() &&
         (iterations == 0 || (direction.defined() && gradient.defined() && scale.defined()));
}

void LbfgsMemory::choose_direction(double new_loss, const at::Tensor& new_gradient, std::int64_t history_size) {
  if (iterations++ == 0) {
    scale = new_gradient.new_ones({});
  } else {
    remember(direction.mul(length), new_gradient.sub(gradient), history_size);
  }
  loss = new_loss;
  gradient = new_gradient;
  direction = times_inverse_hessian(gradient.neg());
}

void LbfgsMemory::remember(at::Tensor move, at::Tensor change, std::int64_t history_size) {
  const at::Tensor curvature = change.dot(move);
  if (!(curvature.item<double>() > 1e-10)) return;  // the estimate must stay positive definite
  scale = curvature.div(change.dot(change));
  inverse_curvatures.push_back(curvature.reciprocal());
  gradient_changes.push_back(std::move(change));
  moves.push_back(std::move(move));
  while (std::ssize(moves) > history_size) {
    for (auto* history : {&gradient_changes, &moves, &inverse_curvatures}) history->pop_front();
  }
}

at::Tensor LbfgsMemory::times_inverse_hessian(at::Tensor vector) const {
  std::vector<at::Tensor> shares(moves.size());
  for (std::size_t i = moves.size(); i-- > 0;) {
    shares[i] = moves[i].dot(vector).mul(inverse_curvatures[i]);
    vector.sub_(gradient_changes[i], shares[i].item());
  }
  vector.mul_(scale);
  for (std::size_t i = 0; i < moves.size(); ++i) {
    vector.add_(moves[i], shares[i].sub(gradient_changes[i].dot(vector).mul(inverse_curvatures[i])).item());
  }
  return vector;
}

}  // namespace fulmen::detail
