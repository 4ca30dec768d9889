#include <fulmen/policies/distributed/turns.hpp>

namespace fulmen::detail {

void TurnRules::warn_of_leftovers() {
  if (!std::exchange(warns, false)) return;
  warn(
      "the training data gives the ranks unequal numbers of batches, so each epoch ends with the shortest and leaves "
      "the rest out. fulmen's loaders divide their rows evenly.");
}

}  // namespace fulmen::detail
