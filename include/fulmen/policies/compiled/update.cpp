#include <fulmen/policies/compiled/update.hpp>

namespace fulmen::detail::compiled {

void describe(graph::Update& update, const optim::SGDOptions& options, UpdateCount count) {
  update.rule = graph::Update::Rule::sgd;
  update.nesterov = options.nesterov;
  update.penalty = static_cast<float>(options.weight_decay);
  update.rate = static_cast<float>(options.lr);
  update.keep[0] = static_cast<float>(options.momentum);
  update.take[0] = static_cast<float>(count.is_first ? 1 : 1 - options.dampening);
}

}  // namespace fulmen::detail::compiled
