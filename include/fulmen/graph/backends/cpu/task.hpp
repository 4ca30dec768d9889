#pragma once

// A group of primitives, ready to run. `LateSizes` writes to its numbers, so it must not move, and needs `prepare`
// whenever those have changed.

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include <fulmen/graph/backends/cpu/backend.hpp>
#include <fulmen/graph/backends/cpu/chunks.hpp>
#include <fulmen/graph/backends/cpu/product.hpp>
#include <fulmen/graph/backends/runtime/memory.hpp>

namespace fulmen::detail::graph::cpu {

/// What a task is made with. `updates` has an entry for each gradient.
struct Setting {
  const Memory& memory;
  LateSizes& late;
  std::span<Update> updates;
};

/// A view with the numbers of the present step. The strides count elements.
struct PlacedView {
  Place place;
  c10::SmallVector<Index, 6> sizes, strides;

  void bind(const View& view, const Setting& setting) {
    setting.memory.locate(place, view, setting.late);
    sizes.resize(view.dim());
    strides.resize(view.dim());
    for (std::size_t d = 0; d < view.dim(); ++d) {
      setting.late.bind(sizes[d], view.sizes[d]);
      setting.late.bind(strides[d], view.sizes[d] == 1 ? 1 : view.strides[d]);
    }
  }
};

inline std::vector<Loop> loops_of(std::span<const ScheduledNode> nodes, const Setting& setting) {
  std::vector<Loop> loops(nodes.size());
  for (std::size_t n = 0; n < nodes.size(); ++n) {
    const ScheduledNode& node = nodes[n];
    const std::vector<View> operands = operands_of(node);
    Loop& loop = loops[n];
    loop.primitive = node.primitive;
    loop.kernel = tile_kernel_of(node);
    if (node.form() == Form::update) loop.update = &setting.updates[node.gradient];
    if (sums_columns(node, node.axes)) loop.sum_blocks = kernels_for(node.type()).sum_blocks;
    loop.axes.resize(node.axes.size());
    loop.places.resize(operands.size());
    for (std::size_t a = 0; a < node.axes.size(); ++a) {
      setting.late.bind(loop.axes[a].size, node.axes[a].size);
      for (std::size_t i = 0; i < operands.size(); ++i)
        setting.late.bind(loop.axes[a].strides[i], node.axes[a].strides[i]);
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      setting.memory.locate(loop.places[i], operands[i], setting.late);
      loop.is_fleeting[i] = setting.memory.plan_of(operands[i].value).is_fleeting();
    }
  }
  return loops;
}

class LoopTask {
 public:
  LoopTask(const Group& group, const Setting& setting) : loops_{loops_of(group.nodes, setting)} {
    setting.late.bind(rows_, group.rows);
  }

  void prepare() { chunks_.emplace(loops_, rows_); }
  void run(Addresses addresses) const { chunks_->run(addresses); }

 private:
  std::vector<Loop> loops_;
  Index rows_ = 1;
  std::optional<Chunks> chunks_;
};

class ProductTask {
 public:
  ProductTask(const Group& group, const Setting& setting)
      : kernels_{kernels_for(group.head().type())},
        primitive_{group.head().primitive},
        row_dims_{group.head().row_dims},
        epilogue_{loops_of(std::span{group.nodes}.subspan(1), setting)} {
    const auto in_batches = [](View view) {
      while (view.dim() < 4) view = view.unsqueezed(0);
      return view;
    };
    const Node& node = group.head();
    a_.bind(primitive_ == Primitive::matmul ? in_batches(node.reads[0]) : node.reads[0], setting);
    b_.bind(in_batches(node.reads[1]), setting);
    c_.bind(in_batches(node.writes[0]), setting);
  }

  void prepare() {
    const auto matrix = [](const PlacedView& view) {
      return Matrix{view.place, view.strides[2], view.strides[3], {view.strides[0], view.strides[1]}};
    };
    ProductOperands operands{c_.sizes[2], c_.sizes[3], b_.sizes[2], {c_.sizes[0], c_.sizes[1]},
                             {a_.place},  matrix(b_),  matrix(c_),  primitive_};
    if (primitive_ == Primitive::matmul) {
      operands.a = matrix(a_);
    } else {
      operands.a_rows = list_offsets(rows_, 0, row_dims_);
      operands.a_steps =
          list_offsets(steps_, row_dims_, a_.sizes.size() - (primitive_ == Primitive::window_channels ? 1 : 0));
    }
    product_.emplace(kernels_, operands, epilogue_);
  }

  void run(Addresses addresses) const { product_->run(addresses); }

 private:
  /// Of each element in these dimensions of the windows.
  const Index* list_offsets(std::vector<Index>& offsets, std::size_t first, std::size_t end) const {
    offsets.assign(1, 0);
    for (std::size_t d = end; d-- > first;) {
      const std::size_t inner = offsets.size();
      offsets.resize(inner * static_cast<std::size_t>(a_.sizes[d]));
      for (std::size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + a_.strides[d];
    }
    return offsets.data();
  }

  const ElementKernels& kernels_;
  Primitive primitive_;
  std::size_t row_dims_;
  std::vector<Loop> epilogue_;
  PlacedView a_, b_, c_;
  std::vector<Index> rows_, steps_;
  std::optional<Product> product_;
};

class IndexingTask {
 public:
  IndexingTask(const Node& node, const Setting& setting)
      : kernel_{kernels_for(node.type()).indexing[static_cast<std::size_t>(node.primitive)]},
        options_{node.indices},
        item_bytes_{node.writes[0].item_bytes()} {
    const auto in_batches = [](const View& view) { return view.dim() == 2 ? view.unsqueezed(0) : view; };
    out_.bind(in_batches(node.writes[0]), setting);
    values_.bind(in_batches(node.reads[0]), setting);
    indices_.bind(node.reads[1], setting);
  }

  void prepare() const {}

  void run(Addresses addresses) const {
    for (Index item = 0; item < out_.sizes[0]; ++item) {
      const auto matrix = [&](const PlacedView& view) {
        return Dense{view.place.in(addresses) + (item * view.strides[0] * item_bytes_), view.sizes[1], view.sizes[2]};
      };
      kernel_(matrix(out_), matrix(values_), reinterpret_cast<const Index*>(indices_.place.in(addresses)), options_);
    }
  }

 private:
  IndexKernel kernel_;
  IndexOptions options_;
  Index item_bytes_;
  PlacedView out_, values_, indices_;
};

class SquaresTask {
 public:
  SquaresTask(const Node& node, const Setting& setting)
      : kernel_{kernels_for(node.type()).squares[static_cast<std::size_t>(node.primitive)]},
        item_bytes_{node.writes[0].item_bytes()} {
    out_.bind(node.writes[0], setting);
    in_.bind(node.reads[0], setting);
  }

  void prepare() const {}

  void run(Addresses addresses) const {
    const auto& sizes = in_.sizes;
    const Index lines = sizes[2] * sizes[3];
    in_parallel(lines, threads_for(lines * sizes[4] * sizes[5] * 50), [&](Index first, Index end) {
      for (Index line = first; line < end; ++line) {
        const auto squares = [&](const PlacedView& view) {
          const auto bytes = [&](std::size_t d) { return view.strides[d] * item_bytes_; };
          return Squares{view.place.in(addresses) + (line / sizes[3] * bytes(2)) + (line % sizes[3] * bytes(3)),
                         bytes(0), bytes(1), bytes(4)};
        };
        kernel_(squares(out_), squares(in_), sizes[4], sizes[5]);
      }
    });
  }

 private:
  SquaresKernel kernel_;
  Index item_bytes_;
  PlacedView out_, in_;
};

class Task {
 public:
  Task(const Group& group, const Setting& setting) : kind_{kind_for(group, setting)} { prepare(); }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  void prepare() {
    std::visit([](auto& own) { own.prepare(); }, kind_);
  }
  void run(Addresses addresses) const {
    std::visit([&](const auto& own) { own.run(addresses); }, kind_);
  }

 private:
  using Kind = std::variant<LoopTask, ProductTask, IndexingTask, SquaresTask>;

  static Kind kind_for(const Group& group, const Setting& setting) {
    const Form form = group.head().form();
    if (is_product(form)) return Kind{std::in_place_type<ProductTask>, group, setting};
    if (form == Form::indexing) return Kind{std::in_place_type<IndexingTask>, group.head(), setting};
    if (form == Form::squares) return Kind{std::in_place_type<SquaresTask>, group.head(), setting};
    return Kind{std::in_place_type<LoopTask>, group, setting};
  }

  Kind kind_;
};

}  // namespace fulmen::detail::graph::cpu
