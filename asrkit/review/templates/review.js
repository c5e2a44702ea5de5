// An <audio> element cannot stop at a phone's edge, so parts are played through Web Audio.
let context, playing;

function stopOthers(sound) {
  playing?.stop();
  playing = undefined;
  for (const other of document.querySelectorAll("audio")) if (other !== sound) other.pause();
}

async function playPart(article, from, to) {
  context ??= new AudioContext();
  context.resume();
  const bytes = Uint8Array.from(atob(article.querySelector("audio").src.split(",")[1]), (c) => c.charCodeAt(0));
  const buffer = await context.decodeAudioData(bytes.buffer);
  stopOthers();
  const source = new AudioBufferSourceNode(context, { buffer });
  const began = context.currentTime;
  source.connect(context.destination);
  source.onended = () => { if (playing === source) playing = undefined; };
  source.start(0, from, to - from);
  playing = source;
  showCursor(article, () => (playing === source ? (from + context.currentTime - began) / buffer.duration : null));
}

// `position` gives the share of the excerpt that has been played, or null once it has stopped.
function showCursor(article, position) {
  const cursor = article.querySelector(".cursor"), share = position();
  cursor.hidden = share === null;
  if (share === null) return;
  cursor.style.left = `min(${100 * share}%, 100% - 2px)`;
  requestAnimationFrame(() => showCursor(article, position));
}

for (const article of document.querySelectorAll("article")) {
  const figure = article.querySelector(".figure"), scroll = figure.parentElement;
  scroll.scrollLeft = (figure.dataset.subject / 100) * figure.offsetWidth - scroll.clientWidth / 2;
  const sound = article.querySelector("audio");
  if (!sound) continue;
  sound.addEventListener("play", () => {
    stopOthers(sound);
    showCursor(article, () => (sound.paused ? null : sound.currentTime / sound.duration));
  });
  article.querySelector(".spectrogram").addEventListener("click", () => {
    if (!sound.paused) return sound.pause();
    sound.currentTime = 0;
    sound.play();
  });
  for (const button of article.querySelectorAll(".tier button")) {
    button.addEventListener("click", () => playPart(article, Number(button.dataset.from), Number(button.dataset.to)));
  }
}
