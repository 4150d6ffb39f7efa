// Opens the data, and puts the sections on the page.

/** @import { Data } from "./data.js" */
import { curvesSection } from "./curves.js";
import { unpack } from "./data.js";
import { el, fill, missing, pageElement, section, visible } from "./dom.js";
import { findingsSection } from "./findings.js";
import { FLAME_FONT } from "./flame-picture.js";
import { flamePanel } from "./flame.js";
import { setUnits } from "./format.js";
import { ranksSection } from "./ranks.js";
import { Sources } from "./source.js";
import { choose } from "./store.js";
import { subjectOf, summarySection } from "./summary.js";
import { devicesSection, kernelsSection, linesSection, notesSection } from "./tables.js";
import { startTheme } from "./theme.js";
import { sharedControls, timelinePanel } from "./timeline.js";

/** @param {HTMLElement[]} sections */
function startNavigation(sections) {
  const links = sections.map(({ id, ariaLabel }) => el("a", { href: `#${id}` }, ariaLabel));
  fill(pageElement("nav"), links);
  const markCurrent = () => {
    const current = sections.findLastIndex((element) => element.getBoundingClientRect().top < 140);
    links.forEach(
      (link, index) => (link.ariaCurrent = index === Math.max(current, 0) ? "true" : null),
    );
  };
  addEventListener("scroll", markCurrent, { passive: true });
  markCurrent();
}

/** @param {Data} data */
function partialRemark({ drawn, report }) {
  const files = `${drawn.length} of the ${report.recordings.length} files`;
  const text = `The timeline and the flame graph show ${files}, starting with ranks that findings name`;
  return missing("Not all ranks", `${text}. \`--rank\` chooses others`);
}

async function openPage() {
  // A canvas does not wait for its font.
  const [data] = await Promise.all([
    unpack(pageElement("#data").textContent),
    document.fonts.load(FLAME_FONT),
  ]);
  setUnits(data.units);
  choose({ showsModel: data.showsModel });
  const sources = new Sources(data);
  const sections = [
    summarySection(data),
    findingsSection(data, sources),
    ranksSection(data),
    curvesSection(data),
    section(
      "profile",
      "Profile",
      sharedControls(data),
      data.drawn.length < data.report.recordings.length && partialRemark(data),
      timelinePanel(data),
      flamePanel(data, sources),
    ),
    linesSection(data, sources),
    sources.section(),
    kernelsSection(data),
    devicesSection(data),
    notesSection(data),
  ].filter((element) => element !== null);
  document.title = visible(`${subjectOf(data.report)} · gpuprof`);
  fill(pageElement("#subject"), subjectOf(data.report));
  fill(pageElement("main"), sections, el("footer", "faint", `Made by gpuprof ${data.version}`));
  startNavigation(sections);
  sections.find(({ id }) => `#${id}` === location.hash)?.scrollIntoView();
}

startTheme();
try {
  await openPage();
} catch (error) {
  fill(
    pageElement("main"),
    missing("This page cannot be opened", `${error}. Make it again with \`gpuprof report --html\``),
  );
  throw error;
} finally {
  requestAnimationFrame(() =>
    requestAnimationFrame(() => (pageElement("main").ariaBusy = "false")),
  );
}
