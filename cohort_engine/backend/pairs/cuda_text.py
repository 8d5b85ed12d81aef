"""The CUDA C around the traced formulae.

A block owns 64 points of one eye, two to a lane, and each of its eight warps sums over every eighth tile of 32 other
points. That keeps a large card busy with a single eye. The order of every sum depends on the eye's own sizes alone,
so its result is the same in any batch and on every run.
"""

TILE = 32
WARPS = 8
POINTS_PER_LANE = 2

# Expects `real`, the constants above, FIELDS (of a point in each array), ARRAYS and N_CONSTANTS.
TILES = r"""
constexpr int POINTS = POINTS_PER_LANE * TILE;
static_assert(ARRAYS <= POINTS_PER_LANE, "a warp's tiles and then its sums share one buffer");

struct Constants { real values[N_CONSTANTS]; };

// One eye's rows in each of the arrays that describe its points.
struct Rows {
    const real* arrays[ARRAYS];
    int count;
};

struct Lane {
    real own[POINTS_PER_LANE][ARRAYS * FIELDS];
    real sums[POINTS_PER_LANE][FIELDS];
};

__device__ __forceinline__ void begin(Lane& lane, const Rows& rows, int first) {
    #pragma unroll
    for (int slot = 0; slot < POINTS_PER_LANE; ++slot) {
        const int point = min(first + slot * TILE + (int)threadIdx.x, rows.count - 1);
        #pragma unroll
        for (int field = 0; field < ARRAYS * FIELDS; ++field)
            lane.own[slot][field] = rows.arrays[field / FIELDS][point * FIELDS + field % FIELDS];
        #pragma unroll
        for (int field = 0; field < FIELDS; ++field) lane.sums[slot][field] = 0;
    }
}

// Rows past the end are staged as zeros, which add nothing to any sum.
template <typename Pair>
__device__ __forceinline__ void visit(
    Lane& lane, const Rows& rows, int tile, real* staged, const Constants& constants
) {
    #pragma unroll
    for (int part = 0; part < ARRAYS * FIELDS; ++part) {
        const int at = (tile * FIELDS + part % FIELDS) * TILE + threadIdx.x;
        staged[part * TILE + threadIdx.x] = at < rows.count * FIELDS ? rows.arrays[part / FIELDS][at] : real(0);
    }
    __syncwarp();
    #pragma unroll UNROLL
    for (int row = 0; row < TILE; ++row) {
        real other[ARRAYS * FIELDS];
        #pragma unroll
        for (int field = 0; field < ARRAYS * FIELDS; ++field)
            other[field] = staged[(field / FIELDS * TILE + row) * FIELDS + field % FIELDS];
        #pragma unroll
        for (int slot = 0; slot < POINTS_PER_LANE; ++slot)
            Pair::add(lane.own[slot], other, constants.values, lane.sums[slot]);
    }
    __syncwarp();
}

// Adds up the warps' sums. Points from `n_controls` on keep only their first three.
__device__ __forceinline__ void finish(
    const Lane& lane, real (*buffers)[POINTS * FIELDS], real* out, int first, int count, int n_controls
) {
    #pragma unroll
    for (int slot = 0; slot < POINTS_PER_LANE; ++slot) {
        #pragma unroll
        for (int field = 0; field < FIELDS; ++field)
            buffers[threadIdx.y][(slot * TILE + threadIdx.x) * FIELDS + field] = lane.sums[slot][field];
    }
    __syncthreads();
    for (int at = threadIdx.y * TILE + threadIdx.x; at < min(POINTS, count - first) * FIELDS; at += WARPS * TILE) {
        real total = 0;
        #pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) total += buffers[warp][at];
        out[first * FIELDS + at] = first + at / FIELDS < n_controls || at % FIELDS < 3 ? total : real(0);
    }
}
"""

# Expects the pairs Controls, OwnCarried and OtherCarried: a carried point has no momentum.
# Eyes run along the grid's x, so that the blocks of control points, which take longest, all start first.
FLOW = r"""
extern "C" __global__ void __launch_bounds__(WARPS * TILE, 1) flow(
    const real* __restrict__ states, const real* __restrict__ weights, real* __restrict__ out,
    Constants constants, int count, int n_controls
) {
    __shared__ __align__(16) real buffers[WARPS][POINTS * FIELDS];
    constexpr bool IS_ADJOINT = ARRAYS == 2;
    const size_t eye = (size_t)blockIdx.x * count * FIELDS;
    const int first = blockIdx.y * POINTS;
    Rows rows;
    rows.arrays[ARRAYS - 1] = weights + eye;
    rows.arrays[0] = states + eye;
    rows.count = count;

    Lane lane;
    begin(lane, rows, first);
    real* staged = buffers[threadIdx.y];
    int tile = threadIdx.y;
    if (first >= n_controls) {
        for (; tile * TILE < n_controls; tile += WARPS) visit<OwnCarried>(lane, rows, tile, staged, constants);
    } else {
        for (; tile * TILE < n_controls; tile += WARPS) visit<Controls>(lane, rows, tile, staged, constants);
        if (IS_ADJOINT)
            for (; tile * TILE < count; tile += WARPS) visit<OtherCarried>(lane, rows, tile, staged, constants);
    }
    finish(lane, buffers, out + eye, first, count, n_controls);
}
"""

# A box is the lowest and the highest corner of a tile's centres. With no face that has area, it is inside out.
BOXES = r"""
extern "C" __global__ void boxes(
    const real* __restrict__ faces, real* __restrict__ out, int count, int n_tiles, long long n_boxes
) {
    const long long box = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (box >= n_boxes) return;
    const real* own = faces + box / n_tiles * count * 8;
    const int first = box % n_tiles * TILE;
    real low[3] = {real(1e18), real(1e18), real(1e18)}, high[3] = {real(-1e18), real(-1e18), real(-1e18)};
    for (int face = first; face < min(first + TILE, count); ++face) {
        if (own[face * 8 + 7] == 0) continue;
        #pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            // A centre that is not a number must reach the sums, and not hide its tile from them.
            const real centre = own[face * 8 + axis];
            low[axis] = fmin(low[axis], centre == centre ? centre : real(-1e18));
            high[axis] = fmax(high[axis], centre == centre ? centre : real(1e18));
        }
    }
    #pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        out[box * 6 + axis] = low[axis];
        out[box * 6 + 3 + axis] = high[axis];
    }
}
"""

# Expects the pair Faces.
VARIFOLD = r"""
__device__ __forceinline__ real gap2(const real* box, const real* other) {
    real squared = 0;
    #pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const real gap = fmax(fmax(box[axis] - other[3 + axis], other[axis] - box[3 + axis]), real(0));
        squared += gap * gap;
    }
    return squared;
}

extern "C" __global__ void __launch_bounds__(WARPS * TILE, 1) varifold(
    const real* __restrict__ faces, const real* __restrict__ boxes,
    const real* __restrict__ others, const real* __restrict__ other_boxes, real* __restrict__ out,
    Constants constants, real reach2, int count, int n_others
) {
    __shared__ __align__(16) real buffers[WARPS][POINTS * FIELDS];
    const size_t eye = blockIdx.x;
    const int first = blockIdx.y * POINTS, n_tiles = (count + TILE - 1) / TILE;
    const int n_other_tiles = (n_others + TILE - 1) / TILE;
    const Rows own = {{faces + eye * count * FIELDS}, count}, rows = {{others + eye * n_others * FIELDS}, n_others};

    real box[6];
    #pragma unroll
    for (int slot = 0; slot < POINTS_PER_LANE; ++slot) {
        const real* part = boxes + (eye * n_tiles + min(first / TILE + slot, n_tiles - 1)) * 6;
        #pragma unroll
        for (int at = 0; at < 6; ++at)
            box[at] = slot == 0 ? part[at] : at < 3 ? fmin(box[at], part[at]) : fmax(box[at], part[at]);
    }

    Lane lane;
    begin(lane, own, first);
    for (int tile = threadIdx.y; tile < n_other_tiles; tile += WARPS) {
        if (gap2(box, other_boxes + (eye * n_other_tiles + tile) * 6) > reach2) continue;
        // Summing each tile apart keeps float32's rounding from growing with the mesh.
        real earlier[POINTS_PER_LANE];
        #pragma unroll
        for (int slot = 0; slot < POINTS_PER_LANE; ++slot) {
            earlier[slot] = lane.sums[slot][7];
            lane.sums[slot][7] = 0;
        }
        visit<Faces>(lane, rows, tile, buffers[threadIdx.y], constants);
        #pragma unroll
        for (int slot = 0; slot < POINTS_PER_LANE; ++slot) lane.sums[slot][7] += earlier[slot];
    }
    finish(lane, buffers, out + eye * count * FIELDS, first, count, count);
}
"""
