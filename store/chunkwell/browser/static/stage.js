// The stage, which is the large picture of an open row. It uses the browser's video and audio
// players where they are enough, and otherwise our Player.

import { note, state } from "./address.js";
import { byId, element, failure, fill } from "./dom.js";
import { Player } from "./player.js";
import { latest } from "./server.js";

const INTO_FRAME = 500; // Microseconds, so that no rounding lands on the frame before.
const stage = byId("stage");
const newSignal = latest();
let player = null;

export function clearStage() {
  for (const media of stage.querySelectorAll("video, audio")) {
    media.onerror = null;
    media.removeAttribute("src"); // Otherwise it would keep downloading.
    media.load();
  }
  player = null;
  return newSignal();
}

export function togglePlaying() {
  const media = stage.querySelector("video, audio");
  if (!media) player?.toggle();
  else media.paused ? media.play().catch(() => {}) : media.pause();
}

export function showOnStage(selection, sample, value) {
  // The browser's video player cannot draw layers, or stop at a given frame.
  const isPlain = !selection.source.layers.length && !state().at;
  if (value.role === "video" && value.is_file && isPlain) showVideo(selection, sample, value);
  else showPictures(selection, sample, value);
}

async function showPictures(selection, sample, value, { why, time } = {}) {
  const signal = clearStage();
  const audio = value.role === "sound" && soundPlayer(selection, sample, value);
  const seek = audio && ((share) => (audio.currentTime = share * own.layout.seconds));
  const start = time === undefined ? state() : { time };
  const own = (player = new Player(selection, sample, value, start, signal, seek));
  const asVideo = () => {
    note({ at: null });
    showVideo(selection, sample, value, own.time);
  };
  const extras = [
    audio,
    value.role === "video" &&
      value.is_file &&
      (why
        ? element("p.notes", {}, why)
        : element("button.quiet", { onclick: asVideo }, "Play the file")),
  ];
  // Keep the previous picture for a moment, so that moving between rows does not flicker.
  const started = own.start();
  await Promise.race([
    started,
    new Promise((resolve) => setTimeout(resolve, stage.querySelector(".scene") ? 150 : 0)),
  ]);
  if (!signal.aborted) fill(stage, own.parts, extras);
}

/** `time` is in microseconds from the first frame. */
function showVideo(selection, sample, value, time = 0) {
  clearStage();
  let origin = null; // The first frame's time in the file, in seconds, once it has been shown.
  const byFrames = (why) => {
    const now =
      origin === null ? time : Math.max(Math.round((video.currentTime - origin) * 1e6), 0);
    showPictures(selection, sample, value, { why, time: now + INTO_FRAME });
  };
  const refused = () =>
    byFrames("This browser cannot play the file, so it is shown frame by frame.");
  const video = element("video", {
    src: selection.fileUrl(sample, false),
    controls: true,
    loop: true,
    onerror: refused,
    onloadedmetadata: () => video.videoWidth || refused(),
  });
  video.requestVideoFrameCallback((_, { mediaTime }) => {
    origin = mediaTime;
    if (time) seekWhenKnown(video, origin + (time + INTO_FRAME) / 1e6);
  });
  fill(
    stage,
    element("div.screen", {}, video),
    element("button.quiet", { onclick: () => byFrames() }, "Frame by frame"),
  );
}

/** A seek stops at the duration, which for a file that starts late grows as it is read. */
function seekWhenKnown(video, seconds) {
  video.currentTime = seconds;
  video.ondurationchange = video.duration < seconds ? () => seekWhenKnown(video, seconds) : null;
}

function soundPlayer(selection, sample, value) {
  let isDecoded = !value.is_file;
  const onerror = () => {
    if (isDecoded) return audio.replaceWith(failure({ message: "The sound cannot be played." }));
    audio.src = selection.fileUrl(sample, (isDecoded = true));
  };
  const audio = element("audio", {
    src: selection.fileUrl(sample, isDecoded),
    controls: true,
    onerror,
  });
  audio.ontimeupdate = () => {
    const share = Math.min(audio.currentTime / player?.layout?.seconds, 1) || 0;
    stage.querySelector(".scene")?.style.setProperty("--played", `${100 * share}%`);
  };
  return audio;
}
