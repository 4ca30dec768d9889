#include <functional>
#include <string_view>

#include <ATen/CPUGeneratorImpl.h>

#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

std::uint64_t present_seed() { return at::detail::getDefaultCPUGenerator().current_seed(); }

std::uint64_t draw_seed() {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock{generator.mutex()};
  return generator.get<at::CPUGeneratorImpl>()->random64();
}

State random_state(const Devices& devices) {
  State state;
  for_each_generator(devices, [&](const auto& name, at::Generator& generator) { state[name] = generator.get_state(); });
  return state;
}

void set_random_state(const Devices& devices, const State& state) {
  for_each_generator(devices, [&](const auto& name, at::Generator& generator) {
    try {
      if (const State* saved = state.find(name)) generator.set_state(saved->as<at::Tensor>());
    } catch (const c10::Error& error) {
      throw StateError{fmt::format("the random generator refuses its state: {}", error.what_without_backtrace())};
    }
  });
}

std::uint64_t digest_of_state(const at::Tensor& state) {
  return std::hash<std::string_view>{}({static_cast<const char*>(state.const_data_ptr()), state.nbytes()});
}

RandomDetour::RandomDetour(const Devices& devices, std::uint64_t salt, std::optional<std::uint64_t> seed)
    : devices_{devices} {
  for_each_generator(devices, [&](const auto& name, at::Generator& generator) {
    const at::Tensor state = generator.get_state();
    before_[name] = state;
    generator.set_current_seed(mix_seed(seed ? *seed : digest_of_state(state), salt));
  });
}

RandomDetour::~RandomDetour() { set_random_state(devices_, before_); }

}  // namespace fulmen::detail

namespace fulmen {

void seed_everything(std::uint64_t seed) {
  at::manual_seed(seed);
  detail::seeding.unchosen = ~seed;
  detail::seeding.latest = seed;
  ++detail::seeding.calls;
}

}  // namespace fulmen
