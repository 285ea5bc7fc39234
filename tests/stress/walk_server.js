// A simulator server in JavaScript: the walk that fails at 10, as a grey box.
const fs = require("fs");

function read(length) {
  const bytes = Buffer.alloc(length);
  for (let have = 0; have < length; ) {
    const got = fs.readSync(0, bytes, have, length - have);
    if (got === 0) process.exit(0);
    have += got;
  }
  return bytes;
}

function receive() {
  let line = "";
  while (!line.endsWith("\n")) line += read(1);
  const message = JSON.parse(line);
  for (const { name, type, shape } of message.arrays ?? []) {
    const count = shape.reduce((a, b) => a * b, 1);
    const bytes = read(8 * count);
    const at = (i) => (type === "float64" ? bytes.readDoubleLE(8 * i) : Number(bytes.readBigInt64LE(8 * i)));
    message[name] = Object.assign(Array.from({ length: count }, (_, i) => at(i)), { rows: shape[0] });
  }
  return message;
}

function send(message) {
  fs.writeFileSync(1, JSON.stringify(message) + "\n");
}

let places = [];

function readings(xs, log_prob) {
  const distance = xs.map((x) => Math.max(10 - x, 0));
  return { log_prob, distance, event: xs.map((x) => x >= 10), observation: xs.map((x) => [x]) };
}

const calls = {
  describe: () => ({ horizon: 10, observed: ["x"], step_size: 1, capacity: 1000, event_bonus: 100 }),
  reset({ normals }) {
    places = Array(normals.rows).fill(0);
    return readings(places, places);
  },
  step({ episodes, normals }) {
    const moved = episodes.map((episode, row) => (places[episode] += normals[row]));
    return readings(moved, normals.map((z) => -0.5 * (z * z)));
  },
};

send({ protocol: "saferl", version: 1, service: "simulator" });
for (;;) {
  const message = receive();
  send(message.call in calls ? calls[message.call](message) : { error: "there is no such call" });
}
