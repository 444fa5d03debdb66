"""The pages' style sheet. A class with the name of an activity sets the colour `--c`."""

CSS = """
:root { color-scheme: light dark; --page: #f4f5f8; --card: #fff; --ink: #1a2130; --soft: #5b6577;
  --rule: #e3e6ec; --track: #f3f4f7; --wait: #ccd2dd; --idle: #e6e9ef }
@media (prefers-color-scheme: dark) { :root { --page: #11141a; --card: #1a1f28; --ink: #e8ebf1;
  --soft: #9da7b8; --rule: #2c3340; --track: #212732; --wait: #465063; --idle: #303848 } }
.compute { --c: #2f6fdb } .transfer { --c: #e8890c } .session { --c: #14a08a }
.queue { --c: #d6456b } .plan { --c: #8a5cd6 } .wait { --c: var(--wait) }
.input { --c: #8f7a3d }
.gap { --c: var(--idle) } .critical { --c: var(--ink) }
* { box-sizing: border-box }
body { margin: 0; background: var(--page); color: var(--ink);
  font: 14px/1.45 Inter, system-ui, sans-serif }
main { max-width: 1120px; margin: auto; padding: 24px 20px; display: grid; gap: 14px;
  grid-template-columns: minmax(0, 1fr) }
header, section { background: var(--card); border: 1px solid var(--rule); border-radius: 10px;
  padding: 18px 22px; min-width: 0 }
h1 { font-size: 24px; line-height: 1.25; margin: 4px 0 8px; letter-spacing: -.01em }
h2 { font-size: 16px; margin: 0 }
h1, p, td, summary { overflow-wrap: anywhere }
p { margin: 0 0 8px }
small, .note { color: var(--soft); font-size: 12.5px }
td small { display: block }
.warning { border-left: 3px solid #e8890c; padding-left: 10px }
code { font: 12.5px ui-monospace, "DejaVu Sans Mono", monospace }
small code { font-size: 11.5px }
p code { background: var(--track); border-radius: 4px; padding: 1px 4px }
dl { display: flex; flex-wrap: wrap; gap: 8px 40px; margin: 14px 0 0 }
dt { color: var(--soft); font-size: 12.5px }
dd { margin: 0; font-size: 19px; font-weight: 600 }
.bar { display: flex; height: 12px; min-width: 110px; border-radius: 3px; overflow: hidden;
  background: var(--track) }
header .bar { height: 20px; margin-top: 14px; border-radius: 5px }
.bar i, .key i { background: var(--c) }
.key { white-space: nowrap }
.key i { display: inline-block; width: 10px; height: 10px; border-radius: 2px; margin-right: 6px }
.key .critical { height: 3px; vertical-align: middle }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin-top: 8px; font-size: 12.5px }
.pair { display: grid; gap: 24px; align-items: start;
  grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
.scroll { overflow-x: auto }
.note + .scroll { margin-top: 10px }
.chart svg { min-width: 860px }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th { color: var(--soft); font-size: 12px; font-weight: 500; text-align: left; white-space: nowrap }
th, td { padding: 5px 16px 5px 0 }
th:last-child, td:last-child { padding-right: 0 }
td:has(> .spark) { width: 146px }
td { border-top: 1px solid var(--rule); font-size: 13px }
td > code { display: inline-block; min-width: 130px }
.figure { text-align: right; white-space: nowrap }
.device { white-space: nowrap }
#placement table { table-layout: fixed; min-width: 700px }
#placement th:first-child { width: 42% } #placement th:last-child { width: 25% }
summary { cursor: pointer }
section > details { border-top: 1px solid var(--rule); padding: 8px 0 }
svg { display: block; width: 100% }
svg text { fill: var(--ink); font-size: 12px }
svg .axis { fill: var(--soft); font-size: 11px }
svg .inside { fill: #fff; font-size: 11px; pointer-events: none }
svg .inside.transfer { fill: #241500 } svg .inside.wait { fill: var(--ink) }
svg .halo { paint-order: stroke; stroke: var(--card); stroke-width: 5px; font-weight: 600 }
svg rect { fill: var(--c, var(--track)) }
.chart rect[class] { stroke: var(--card); stroke-width: .6 }
svg .box { fill: var(--track); stroke: var(--wait) }
svg path { fill: none; stroke: var(--c, var(--rule)) }
svg .solid { fill: var(--c); stroke: none }
.figures { display: grid; gap: 18px 20px; margin: 14px 0 8px;
  grid-template-columns: repeat(auto-fill, minmax(min(220px, 100%), 1fr)) }
figure { margin: 0; overflow-wrap: anywhere }
figure svg { max-width: 240px; margin-bottom: 6px }
figcaption p { margin: 0 }
svg .part { stroke: var(--card) }
svg .owed { stroke: var(--ink); stroke-dasharray: 4 3 }
main:has(> .array) { max-width: none; padding: 0 } body:has(.array) { background: none }
.array { max-width: 820px }
.shards { display: grid; gap: 20px; grid-template-columns: 240px minmax(0, 1fr);
  align-items: start }
pre { margin: 10px 0 0; overflow-x: auto;
  font: 12.5px/17px ui-monospace, "DejaVu Sans Mono", monospace }
td .warning { margin-top: 3px; font-weight: 600 }
.spark svg { width: 130px; height: 22px; opacity: .7 }
"""
