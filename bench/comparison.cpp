// One C++ contender of the table that comparison.py prints. For each line on standard input it trains a fresh network
// for one epoch, and answers with the microseconds per step and the final loss.

#include <cstddef>
#include <cstdio>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <fulmen/capture.hpp>

#include "support/limit.hpp"
#include "support/networks.hpp"
#include "support/timing.hpp"

namespace {

using bench::Network;
using bench::Workload;

class Rows : public torch::data::Dataset<Rows> {
 public:
  explicit Rows(const Workload& workload) : workload_{&workload} {}
  torch::data::Example<> get(std::size_t row) override {
    return {workload_->inputs[static_cast<std::int64_t>(row)], workload_->labels[static_cast<std::int64_t>(row)]};
  }
  std::optional<std::size_t> size() const override { return workload_->inputs.size(0); }

 private:
  const Workload* workload_;
};

void tutorial_loop(Network& model, const Workload& workload) {
  torch::optim::AdamW optimizer{model.parameters(), bench::learning_rate};
  const auto loader =
      torch::data::make_data_loader(Rows{workload}.map(torch::data::transforms::Stack<>{}), workload.batch_size);
  for (const auto& batch : *loader) {
    optimizer.zero_grad();
    model.loss(batch.data, batch.target).backward();
    optimizer.step();
  }
}

void eager(Network& model, const Workload& workload) {
  fulmen::Trainer<>{{.max_epochs = 1}}.fit(model, workload.loader());
}

void captured(Network& model, const Workload& workload) {
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer{{.max_epochs = 1}};
  trainer.fit(model, workload.loader());
  if (trainer.accelerator().strategy().stats().fallback) throw std::runtime_error{"Captured fell back"};
}

/// The data and the first weights, for the contenders in Python.
void write_start(const Workload& workload, const std::string& path) {
  const auto weights = Network{workload}.parameters();
  fulmen::write_checkpoint(path, {{"inputs", workload.inputs},
                                  {"labels", workload.labels},
                                  {"batch_size", workload.batch_size},
                                  {"weights", fulmen::State::List(weights.begin(), weights.end())}});
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::map<std::string, void (*)(Network&, const Workload&)> contenders{{"captured", captured},
                                                                              {"eager", eager},
                                                                              {"hand", bench::hand_loop<Network>},
                                                                              {"limit", bench::limit::train},
                                                                              {"tutorial", tutorial_loop}};
  if (arguments.size() < 2 || (arguments.size() != 3 && !contenders.contains(arguments[1]))) {
    std::fputs("Run this through ./dev bench comparison.\n", stderr);
    return 2;
  }
  torch::set_num_threads(1);
  const Workload workload = bench::workload_named(arguments[0]);
  if (arguments.size() == 3) {  // WORKLOAD write FILE
    write_start(workload, arguments[2]);
    return 0;
  }
  std::cout << "ready" << std::endl;  // NOLINT(performance-avoid-endl): the driver waits for it
  for (std::string line; std::getline(std::cin, line);) {
    Network model{workload};
    const double seconds = bench::cpu_seconds([&] { contenders.at(arguments[1])(model, workload); });
    std::cout << seconds * 1e6 / static_cast<double>(workload.steps()) << ' ';
    const torch::NoGradGuard no_grad;
    model.eval();
    double loss = 0;
    for (std::int64_t row = 0; row < 1024; row += 16) {  // in small pieces, to leave the peak memory to training
      loss += model.loss(workload.inputs.narrow(0, row, 16), workload.labels.narrow(0, row, 16)).item<double>() / 64;
    }
    std::cout << loss << std::endl;  // NOLINT(performance-avoid-endl)
  }
}
