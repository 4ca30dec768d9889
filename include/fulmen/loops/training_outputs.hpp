#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/protocol/step_output.hpp>
#include <fulmen/tensor/batch_structure.hpp>
#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail {

/// The outputs for `training_epoch_end`. Their type depends on the batches, which a `Run` does not know in advance.
template <class Parts>
class TrainingOutputs {
 public:
  template <class Output>
  void keep(Output output) {
    using Element = Kept<Output>;
    static_cast<void>(is_announced<Element>);
    if (!is_present(output)) return;
    if (!list_) {
      list_ = std::make_shared<std::vector<Element>>();
      type_ = &type_of<Element>;
    } else if (type_ != &type_of<Element>) {
      misconfigured("[training_step] returned two types in one epoch, but training_epoch_end takes one list.");
    }
    static_cast<std::vector<Element>*>(list_.get())->push_back(without_optional(std::move(output)));
  }

  void deliver(Parts& parts) {
    if (const auto list = std::exchange(list_, nullptr)) type_->deliver(parts, list.get());
  }

  /// Copies, since `training_epoch_end` may change the outputs.
  [[nodiscard]] State state() const {
    if (!list_) return {};
    const State saved = type_->save(list_.get());
    std::vector<int> on_host;
    transform_tensors(saved, [&](const at::Tensor& each) { return on_host.push_back(each.is_cpu()), each; });
    return {{"type", type_->name}, {"list", deep_copy(saved)}, {"on_host", on_host}};
  }

  void load(const State& state, c10::Device device) {
    if (state.is_none() || types().empty()) return;
    const auto named = std::ranges::find(types(), state.at("type").as<std::string>(), &Type::name);
    type_ = named != types().end() ? *named : types().front();  // compilers spell names differently
    std::size_t next = 0;
    list_ = type_->load(transform_tensors(state.at("list"), [&](const at::Tensor& each) {
      return saved_element(state.at("on_host"), next++).as<int>() != 0 ? each : each.to(device);
    }));
  }

 private:
  struct Type {
    std::string_view name;
    void (*deliver)(Parts&, void* list);
    State (*save)(const void* list);
    std::shared_ptr<void> (*load)(const State&);
  };

  template <class Element>
  static State save_as([[maybe_unused]] const void* given) {
    [[maybe_unused]] const auto& list = *static_cast<const std::vector<Element>*>(given);
    if constexpr (std::same_as<Element, StepOutput>) {
      std::vector<std::pair<at::Tensor, double>> plain;
      plain.reserve(list.size());
      for (const StepOutput& output : list) plain.emplace_back(output.loss, output.weight.item());
      return save_batch<false>(plain);
    } else if constexpr (is_savable<std::vector<Element>>()) {
      return save_batch<false>(list);
    } else {
      return {};
    }
  }

  template <class Element>
  static std::shared_ptr<void> load_as(const State& saved) {
    if (saved.is_none()) {
      throw StateError{
          "it was written inside an epoch, and training_epoch_end would miss that epoch's outputs, which could not be "
          "saved. Resume from an epoch's end. To have them saved, return tensors, numbers or strings, or a struct "
          "whose batch_members lists all of it"};
    }
    const auto list = std::make_shared<std::vector<Element>>();
    if constexpr (std::same_as<Element, StepOutput>) {
      std::vector<std::pair<at::Tensor, double>> plain;
      load_batch(plain, saved);
      for (const auto& [loss, weight] : plain) list->push_back({loss, weight});
    } else if constexpr (is_savable<std::vector<Element>>()) {
      load_batch(*list, saved);
    }
    return list;
  }

  template <class Element>
  static void deliver_as(Parts& parts, void* list) {
    call_on<hooks::training_epoch_end>(parts, parts.module, *static_cast<std::vector<Element>*>(list));
  }

  template <class Element>
  static constexpr Type type_of{type_name<Element>(), &deliver_as<Element>, &save_as<Element>, &load_as<Element>};

  /// Those that the program's steps can return. A resume needs them before its first batch, so they join at start-up.
  static std::vector<const Type*>& types() {
    static std::vector<const Type*> all;
    return all;
  }

  template <class Element>
  static inline const bool is_announced = (types().push_back(&type_of<Element>), true);

  std::shared_ptr<void> list_;
  const Type* type_ = nullptr;
};

}  // namespace fulmen::detail
