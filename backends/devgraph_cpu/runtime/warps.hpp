// Which lanes of a warp wait for which. fibers.hpp does the waiting.

namespace dg {

// The place of one meeting. It is used again once none of its lanes can still read the values.
struct Room : Meeting {
    u32 mask;
    u32 readers;  // Those of its lanes that have not been to another meeting since.
    bool open;    // Whether its lanes are still waiting.
    const char *file;
    int line;
};

// Sets of lanes are bit masks. A lane that is alive but neither ready nor in an open room is at the
// group's barrier.
class Warp {
public:
    u32 alive, ready;

    void begin(u32 alive_lanes, u32 ready_lanes) {
        alive = alive_lanes, ready = ready_lanes, end = rooms;
    }

    Room &join(int lane, u32 mask, u64 value, const Services &site) {
        Room *room = nullptr, *empty = end;
        for (Room *at = rooms; at < end; at++) {
            at->readers &= ~(1u << lane);
            if (at->open && at->mask == mask) room = at;
            if (!at->open && !(at->readers & ready)) empty = at;
        }
        if (!room) {
            room = empty, end += empty == end;
            room->lanes = room->readers = 0, room->mask = mask, room->open = true;
            room->file = site.file, room->line = site.line;
        }
        room->values[lane] = value, room->lanes |= 1u << lane;
        return *room;
    }

    u32 awaited(const Room &room) const { return room.mask & alive & ~room.lanes; }

    void release(Room &room) { room.open = false, ready |= room.readers = room.lanes; }

    // For when no lane is ready. Releases the rooms that awaited only lanes that have since ended,
    // or failing that the one with no mask. Returns a room that would wait for ever, or null.
    __attribute__((noinline)) const Room *settle() {
        Room *stuck = nullptr, *unmasked = nullptr;
        for (Room *at = rooms; at < end; at++) {
            if (!at->open) continue;
            if (!at->mask) unmasked = at;
            else if (awaited(*at)) stuck = at;
            else release(*at);
        }
        if (!ready && unmasked) release(*unmasked);
        return ready ? nullptr : stuck;
    }

private:
    Room *end;
    Room rooms[WARP];  // Each lane keeps at most one from being used again.
};

}  // namespace dg
