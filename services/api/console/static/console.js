// Every page is whole without this. It sends forms in place, keeps pages live, and shows times in the reader's zone.

import { colourListings, markProblem, startEditors } from "./editor.js";

const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function dress(root) {
  for (const time of root.querySelectorAll("time")) {
    const local = clock.format(new Date(time.dateTime));
    if ("relative" in time.dataset) time.title = local;
    else [time.title, time.textContent] = [time.textContent, local];
  }
  colourListings(root);
  return root;
}

// Forms

function confirmed(question, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector(".primary").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

async function send(form, button) {
  const outcome = form.querySelector(".outcome") ?? document.getElementById("outcome");
  const body = new FormData(form, button);
  const post = () =>
    fetch(button?.getAttribute("formaction") ?? form.getAttribute("action"), {
      method: "POST",
      headers: { "X-Console": "form" },
      body,
    });
  form.setAttribute("aria-busy", "true");
  try {
    let response = await post();
    if (response.status === 403) {
      // Signing in again in another tab changes the token that this page must send. The form is then sent again.
      const token = parse(await (await fetch("/sign-in")).text()).querySelector("[name=csrf]").value;
      if (token !== body.get("csrf")) {
        body.set("csrf", token);
        response = await post();
      }
    }
    if (response.status === 204) {
      delete form.dataset.unsaved;
      return location.assign(response.headers.get("Location"));
    }
    outcome.replaceChildren(...dress(parse(await response.text())).body.childNodes);
    markProblem(form, outcome);
  } catch {
    const note = Object.assign(document.createElement("p"), { className: "note bad", role: "alert" });
    note.textContent = "The server did not answer. What you typed is still here.";
    outcome.replaceChildren(note);
  } finally {
    form.removeAttribute("aria-busy");
  }
  outcome.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  if (!form.dataset.confirm || (await confirmed(form.dataset.confirm, button.textContent))) await send(form, button);
});

// Live pages

/** Makes `shown` like `fresh` by the least change, so that focus, scrolling and half-filled forms survive. */
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || !(shown instanceof Element)) return shown.replaceWith(fresh);
  if (shown.nodeName === "FORM") {
    if (shown.getAttribute("action") !== fresh.getAttribute("action")) shown.replaceWith(fresh);
    return;
  }
  if (shown.nodeName === "DETAILS") fresh.open = shown.open;
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const [old, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
  wanted.forEach((node, index) => (old[index] ? morph(old[index], node) : shown.append(node)));
  old.slice(wanted.length).forEach((node) => node.remove());
}

async function stayLive() {
  const main = document.querySelector("main");
  let took = 0;
  while (Number(main.dataset.live)) {
    // A page that is costly to make asks less often.
    await new Promise((resolve) => setTimeout(resolve, Math.max(1000 * main.dataset.live, Math.min(4 * took, 15000))));
    if (document.hidden) continue;
    const began = performance.now();
    const response = await fetch(location.href, { headers: { "X-Console": "refresh" } }).catch(() => null);
    if (response?.redirected || response?.status === 403) return location.reload();
    const html = response?.ok && (await response.text().catch(() => null));
    document.getElementById("offline").hidden = Boolean(html);
    if (html) {
      const fresh = dress(parse(html));
      document.title = fresh.title;
      morph(main, fresh.querySelector("main"));
    }
    took = performance.now() - began;
  }
}

// Graphs

function light({ target }) {
  document.querySelectorAll(".graph .lit").forEach((each) => each.classList.remove("lit"));
  const node = target.closest?.(".graph .node");
  if (!node) return;
  const graph = node.closest(".graph");
  const near = new Set([node.dataset.id]);
  for (const edge of graph.querySelectorAll(".edge")) {
    const { from, to } = edge.dataset;
    if (from !== node.dataset.id && to !== node.dataset.id) continue;
    edge.classList.add("lit");
    near.add(from).add(to);
  }
  for (const other of graph.querySelectorAll(".node")) other.classList.toggle("lit", near.has(other.dataset.id));
}

document.addEventListener("pointerover", light);
document.addEventListener("focusin", light);

dress(document);
startEditors();
stayLive();
