package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/gauge"
	"github.com/grafana/grafana-foundation-sdk/go/heatmap"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
	"github.com/grafana/grafana-foundation-sdk/go/xychart"
)

func legend() *common.VizLegendOptionsBuilder {
	return common.NewVizLegendOptionsBuilder().ShowLegend(true).Calcs([]string{}).
		DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)
}

func tooltip(mode common.TooltipDisplayMode) *common.VizTooltipOptionsBuilder {
	return common.NewVizTooltipOptionsBuilder().Mode(mode).Sort(common.SortOrderDescending)
}

func lastValue() *common.ReduceDataOptionsBuilder {
	return common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})
}

// lines dashes each series whose name starts with "target".
func lines() *timeseries.PanelBuilder {
	dashed := common.LineStyle{Fill: new(common.LineStyleFillDash), Dash: []float64{10, 10}}
	return timeseries.NewPanelBuilder().Min(0).Legend(legend()).Tooltip(tooltip(common.TooltipDisplayModeMulti)).
		OverrideByRegexp("/^target.*/", []dashboard.DynamicConfigValue{{Id: "custom.lineStyle", Value: dashed}})
}

func stacked() *timeseries.PanelBuilder {
	return lines().FillOpacity(40).Stacking(common.NewStackingConfigBuilder().Mode(common.StackingModeNormal).Group("A"))
}

// withRightAxis gives one query a unit and an axis of its own.
func withRightAxis(look *timeseries.PanelBuilder, refID, unit string) *timeseries.PanelBuilder {
	return look.OverrideByQuery(refID, []dashboard.DynamicConfigValue{
		{Id: "unit", Value: unit}, {Id: "custom.axisPlacement", Value: common.AxisPlacementRight},
	})
}

func figures() *stat.PanelBuilder {
	return stat.NewPanelBuilder().Decimals(1).ReduceOptions(lastValue()).Orientation(common.VizOrientationAuto).
		GraphMode(common.BigValueGraphModeNone).ColorMode(common.BigValueColorModeNone).TextMode(common.BigValueTextModeValueAndName)
}

// redOver is for figures with a limit.
func redOver(limit float64) *stat.PanelBuilder {
	return figures().ColorMode(common.BigValueColorModeValue).Thresholds(dashboard.NewThresholdsConfigBuilder().
		Mode(dashboard.ThresholdsModeAbsolute).Steps([]dashboard.Threshold{{Color: "green"}, {Color: "red", Value: &limit}}))
}

// dial takes the end of its scale from query B, whose legend must be "capacity".
// It has one colour, since without a capacity a full scale means nothing.
func dial() *gauge.PanelBuilder {
	type mapping struct {
		FieldName  string `json:"fieldName"`
		HandlerKey string `json:"handlerKey"`
	}
	return gauge.NewPanelBuilder().Min(0).Decimals(0).ReduceOptions(lastValue()).Orientation(common.VizOrientationAuto).
		ShowThresholdMarkers(false).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdFixed).FixedColor("blue")).
		WithTransformation(dashboard.DataTransformerConfig{Id: "configFromData", Options: struct {
			ConfigRefID string    `json:"configRefId"`
			Mappings    []mapping `json:"mappings"`
		}{"B", []mapping{{"capacity", "max"}}}})
}

func heat(unit string) *heatmap.PanelBuilder {
	return heatmap.NewPanelBuilder().Calculate(false).ShowValue(common.VisibilityModeNever).ShowLegend().MaxDataPoints(120).
		Color(heatmap.NewHeatmapColorOptionsBuilder().Mode(heatmap.HeatmapColorModeScheme).Scheme("Blues").Fill("blue").Exponent(0.5).Steps(64)).
		FilterValues(heatmap.NewFilterValueRangeBuilder().Le(1e-9)).
		YAxis(heatmap.NewYAxisConfigBuilder().Unit(unit).AxisPlacement(common.AxisPlacementLeft)).
		Tooltip(heatmap.NewHeatmapTooltipBuilder().Mode(common.TooltipDisplayModeSingle).YHistogram(true)).
		ExemplarsColor("orange")
}

// scatter plots a table's values against the number in the label x, on a
// logarithmic axis, with a colour for each model.
func scatter(x, axisLabel string) *xychart.PanelBuilder {
	type conversion struct {
		TargetField     string `json:"targetField"`
		DestinationType string `json:"destinationType"`
	}
	byName := xychart.NewXychartXYSeriesConfigXBuilder().Matcher(xychart.NewMatcherConfigBuilder().Id("byName").Options(x))
	return xychart.NewPanelBuilder().Show(xychart.XYShowModePoints).FillOpacity(50).MaxDataPoints(120).
		PointSize(xychart.NewXychartFieldConfigPointSizeBuilder().Fixed(7)).
		Legend(legend()).Tooltip(tooltip(common.TooltipDisplayModeSingle)).
		Mapping(xychart.SeriesMappingAuto).
		Series([]cog.Builder[xychart.XYSeriesConfig]{xychart.NewXYSeriesConfigBuilder().X(byName)}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "convertFieldType", Options: struct {
			Conversions []conversion `json:"conversions"`
		}{[]conversion{{x, "number"}}}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "partitionByValues", Options: struct {
			Fields []string `json:"fields"`
		}{[]string{"model"}}}).
		OverrideByName(x, []dashboard.DynamicConfigValue{
			{Id: "unit", Value: "none"},
			{Id: "custom.axisLabel", Value: axisLabel},
			{Id: "custom.scaleDistribution", Value: common.ScaleDistributionConfig{Type: common.ScaleDistributionLog, Log: new(2.0)}},
		})
}
